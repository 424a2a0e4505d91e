"""These helpers look inside a Python function for all that cloudpickle would send of it."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.util
import os
import pkgutil
import sys
import types
from typing import Any, NamedTuple

UNBOUND = "<unbound>"


class CodeNames(NamedTuple):
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    """A relative import begins with its dots."""
    words: frozenset[str]
    """These are all the names in the code, those of attributes too."""


@functools.lru_cache(maxsize=1024)
def list_names(code: types.CodeType) -> CodeNames:
    """Lists the global variables that some code uses and the modules that it imports, in its nested functions too."""
    used: dict[str, None] = {}
    imported: dict[str, None] = {}
    words = set(code.co_names)
    module = ""
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    for place, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"):
            used[instruction.argval] = None
        elif instruction.opname == "IMPORT_NAME":
            module = "." * instructions[place - 2].argval + instruction.argval
            imported[module] = None
        elif instruction.opname == "IMPORT_FROM":
            imported[module + "." * (not module.endswith(".")) + instruction.argval] = None
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            used.update(dict.fromkeys(list_names(constant).globals))
            imported.update(dict.fromkeys(list_names(constant).imports))
            words |= list_names(constant).words
    return CodeNames(tuple(used), tuple(imported), frozenset(words))


def list_modules(function: types.FunctionType) -> list[str]:
    """Lists the modules that a function imports, and those that it reaches through a package, as in `study.fit.run`."""
    names = list_names(function.__code__)
    found = []
    for name in names.imports:
        with contextlib.suppress(ImportError):
            found.append(importlib.util.resolve_name(name, function.__globals__.get("__package__")))
    # A name that is computed may be that of any module beside the script.
    if names.words & {"import_module", "__import__"} and function.__module__ == "__main__":
        script = os.path.basename(function.__globals__.get("__file__", "")).removesuffix(".py")
        found += [module.name for module in pkgutil.iter_modules([sys.path[0] or "."]) if module.name != script]
    packages = [value.__name__ for value in list_captured(function) if isinstance(value, types.ModuleType)]
    for package in packages:
        below = [f"{package}.{word}" for word in sorted(names.words) if f"{package}.{word}" in sys.modules]
        packages += below
        found += below
    return found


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
