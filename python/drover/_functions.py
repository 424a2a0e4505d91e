"""These helpers look inside a Python function for all that cloudpickle would send of it."""

from __future__ import annotations

import dis
import functools
import types
from typing import Any, NamedTuple

UNBOUND = "<unbound>"


class CodeNames(NamedTuple):
    globals: tuple[str, ...]
    imports: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def list_names(code: types.CodeType) -> CodeNames:
    """Lists the global variables that some code uses and the modules that it imports, in its nested functions too."""
    used: dict[str, None] = {}
    imported: dict[str, None] = {}
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"):
            used[instruction.argval] = None
        elif instruction.opname == "IMPORT_NAME":
            module = instruction.argval
            imported[module] = None
        elif instruction.opname == "IMPORT_FROM":
            imported[f"{module}.{instruction.argval}"] = None
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            used.update(dict.fromkeys(list_names(constant).globals))
            imported.update(dict.fromkeys(list_names(constant).imports))
    return CodeNames(tuple(used), tuple(imported))


def list_captured(function: types.FunctionType) -> list[Any]:
    """Lists the function's code and every value that it takes along: its defaults, globals, closure and attributes."""
    code, namespace = function.__code__, function.__globals__
    captured: list[Any] = [code, function.__defaults__]
    for name in list_names(code).globals:
        captured.append(namespace.get(name, UNBOUND))
    for cell in function.__closure__ or ():
        try:
            captured.append(cell.cell_contents)
        except ValueError:
            captured.append(UNBOUND)
    for members in (function.__kwdefaults__, function.__dict__):
        if members:
            captured += [*members, *members.values()]
    return captured
