"""A fingerprint is a hash of what a value holds, by which a named pool recognizes a call of an earlier script.

A hash of the pickle would not do. That differs from process to process in the order of sets, in the random ids of
classes, and in the file names and line numbers of code.
"""

from __future__ import annotations

import copyreg
import hashlib
import io
import marshal
import os
import pickle
import re
import types
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, Callable

from ._files import Handle
from ._functions import list_captured, list_names
from ._pickling import PROTOCOL, Pickler

_SCALARS = frozenset({type(None), type(...), bool, int, float, complex, str})
# Version 2 of marshal writes equal values alike, whether or not they are the same object.
_MARSHAL_VERSION = 2
_CODE_FIELDS = "code consts names varnames freevars cellvars argcount posonlyargcount kwonlyargcount flags".split()
# Python fills these members of a class as it goes, or from the class's place in its file.
_INCIDENTAL = frozenset("__slotnames__ __firstlineno__ __static_attributes__ __doc__ _abc_impl".split())
_CLASS_ID = re.compile("[0-9a-f]{32}")
_LIKE_A_PATH = re.compile(r"/|\w\.[A-Za-z]")
_MAX_PATH_CHARS = 1024


class Fingerprinter:
    """`hash_module` gives a hash of the sources behind one of the script's own modules, and nothing for any other."""

    def __init__(self, hash_module: Callable[[str], bytes]) -> None:
        self.paths: list[str] = []
        """These are the texts in the value that may name files."""
        self._hash_module = hash_module
        self._pickler = Pickler(io.BytesIO())
        # Each object is kept beside its hash, so that no later one gets its id.
        self._known: dict[int, tuple[bytes, Any]] = {}
        self._depth = 0
        self._futures: dict[Future[Any], int] = {}

    def compute(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _SCALARS:
            self._note_paths([value])
            return _hash(b"scalar", marshal.dumps(value, _MARSHAL_VERSION))
        if kind in (bytes, bytearray, pickle.PickleBuffer):
            return _hash(kind.__name__.encode(), pickle.PickleBuffer(value).raw())
        if id(value) not in self._known:
            # A value that holds itself is known there by how deep it lies.
            self._known[id(value)] = (_hash(b"cycle", b"%d" % self._depth), value)
            self._depth += 1
            self._known[id(value)] = (self._compute_compound(value), value)
            self._depth -= 1
        return self._known[id(value)][0]

    def _compute_compound(self, value: Any) -> bytes:
        kind = type(value)
        if kind in (list, tuple):
            return self._combine(kind.__name__, value)
        if kind is dict:
            return self._combine("dict", [list(value), list(value.values())])
        if kind in (set, frozenset):
            return _hash(kind.__name__.encode(), b"".join(sorted(map(self.compute, value))))
        if kind is Handle:
            return bytes(value._fingerprint)
        if isinstance(value, Future):
            return self._combine("future", [self._futures.setdefault(value, len(self._futures))])
        if kind is types.CodeType:
            fields = [getattr(value, f"co_{field}") for field in _CODE_FIELDS]
            modules = [self._hash_module(name) for name in list_names(value).imports]
            return self._combine("code", [*fields, getattr(value, "co_exceptiontable", None), *modules])
        if isinstance(value, types.ModuleType) and value.__name__ != "__main__" and value.__spec__:
            return self._compute_imported(value.__name__, "")
        # scikit-learn gives each fit a context for its callbacks, which has a random id and the time.
        if kind.__name__ == "CallbackContext" and kind.__module__[:8] == "sklearn." and hasattr(value, "_callbacks"):
            return self._combine("callbacks", [value._callbacks])
        if isinstance(value, os.PathLike):
            self._note_paths([os.path.join(".", os.fsdecode(value))])
        return self._compute_reduced(value)

    def _compute_reduced(self, value: Any) -> bytes:
        reduced = self._pickler.reducer_override(value)
        if isinstance(value, (type, types.FunctionType)) and reduced is NotImplemented:
            return self._compute_imported(value.__module__, value.__qualname__)
        if isinstance(value, types.FunctionType):
            return self._combine("function", [value.__qualname__, *list_captured(value)])
        if isinstance(value, type) and len(reduced) > 2:
            arguments, members = _drop_class_ids(reduced[1]), reduced[2][0]
            # cloudpickle sorts the members, but their order may matter, as in a dataclass.
            own = {name: members[name] for name in [*vars(value), *members] if name in members.keys() - _INCIDENTAL}
            return self._combine("class", [*arguments, own])
        if reduced is NotImplemented:
            reducer = self._pickler.dispatch_table.get(type(value)) or copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        if isinstance(reduced, str):
            return self._compute_imported(getattr(value, "__module__", None) or type(value).__module__, reduced)
        build, arguments, state, items, pairs = [*reduced, None, None, None][:5]
        if isinstance(value, (set, frozenset)):
            arguments = (set(value),)
        elif type(value).__name__ == "TypeVar":
            arguments = _drop_class_ids(arguments)
        return self._combine("object", [build, arguments, state, list(items or ()), list(pairs or ())])

    def _compute_imported(self, module: str, name: str) -> bytes:
        return _hash(f"import {module} {name}".encode(), self._hash_module(module))

    def _combine(self, label: str, members: list[Any] | tuple[Any, ...]) -> bytes:
        if not _SCALARS.issuperset(map(type, members)):
            return _hash(label.encode(), b"".join(map(self.compute, members)))
        self._note_paths(members)
        return _hash(f"{label} of scalars".encode(), marshal.dumps(members, _MARSHAL_VERSION))

    def _note_paths(self, values: Iterable[Any]) -> None:
        texts = (value for value in values if type(value) is str and len(value) <= _MAX_PATH_CHARS)
        self.paths += filter(_LIKE_A_PATH.search, texts)


def _drop_class_ids(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part for part in arguments if not (isinstance(part, str) and _CLASS_ID.fullmatch(part)))


def _hash(label: bytes, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(label + b"\0")
    digest.update(content)
    return digest.digest()
