"""A fingerprint is a hash of what a value holds, by which a named pool recognizes a call of an earlier script.

A hash of the pickle would not do. That differs from process to process in the order of sets, in the random ids of
classes, and in the file names and line numbers of code.
"""

from __future__ import annotations

import hashlib
import io
import marshal
import os
import pickle
import re
import types
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, Callable, NamedTuple

from ._files import Handle
from ._functions import list_captured, list_modules
from ._pickling import PROTOCOL, Pickler, rebuild_dispatcher

_SCALARS = frozenset({type(None), type(...), bool, int, float, complex, str})
# Version 2 of marshal writes equal values alike, whether or not they are the same object.
_MARSHAL_VERSION = 2
_CODE_FIELDS = "code consts argcount posonlyargcount kwonlyargcount flags".split()
_CODE_NAMES = "names varnames freevars cellvars".split()
# Python fills these members of a class as it goes, or from the class's place in its file.
_INCIDENTAL = frozenset("__slotnames__ __firstlineno__ __static_attributes__ __doc__ _abc_impl".split())
_CLASS_ID = re.compile("[0-9a-f]{32}")

# A step yields each part of a value, is sent the hash of that part, and returns the hash of the whole.
_Step = Generator[Any, bytes, bytes]


class Fingerprint(NamedTuple):
    digest: bytes = b""
    texts: frozenset[str] = frozenset()
    """These are the strings and paths in the value, some of which may name files."""


def compute_fingerprint(value: Any, hash_module: Callable[[str], bytes]) -> Fingerprint:
    """`hash_module` gives a hash of the sources behind one of the script's own modules, and nothing for any other."""
    walk = _Walk(hash_module)
    return Fingerprint(walk.compute(value), frozenset(walk.texts))


class _Walk:
    def __init__(self, hash_module: Callable[[str], bytes]) -> None:
        self.texts: set[str] = set()
        self._hash_module = hash_module
        self._pickler = Pickler(io.BytesIO())
        self._futures: dict[Future[Any], int] = {}

    def compute(self, value: Any) -> bytes:
        """The walk keeps its own stack, so that it can go as deep as pickle does."""
        # Each object is kept beside its hash, so that no later one gets its id.
        known: dict[int, tuple[bytes, Any]] = {}
        stack: list[tuple[Any, _Step]] = []
        while True:
            digest: Any = known[id(value)][0] if id(value) in known else self._hash_leaf(value)
            if digest is None:
                # A value that holds itself is known there by how deep it lies.
                known[id(value)] = (_hash("cycle", b"%d" % len(stack)), value)
                stack.append((value, self._hash_compound(value)))
            while stack:
                try:
                    value = stack[-1][1].send(digest)
                    break
                except StopIteration as end:
                    digest, whole = end.value, stack.pop()[0]
                    known[id(whole)] = (digest, whole)
            else:
                return bytes(digest)

    def _hash_leaf(self, value: Any) -> bytes | None:
        kind = type(value)
        if isinstance(value, str):
            self.texts.add(str.__str__(value))
        if kind in _SCALARS:
            return _hash("scalar", marshal.dumps(value, _MARSHAL_VERSION))
        if kind in (bytes, bytearray, pickle.PickleBuffer):
            return _hash(kind.__name__, pickle.PickleBuffer(value).raw())
        if isinstance(value, Future):
            return _hash("future", b"%d" % self._futures.setdefault(value, len(self._futures)))
        if isinstance(value, types.ModuleType) and value.__name__ != "__main__" and value.__spec__:
            return self._hash_imported(value.__name__, "")
        return None

    def _hash_compound(self, value: Any) -> _Step:
        kind = type(value)
        if kind in (list, tuple):
            return self._combine(kind.__name__, value)
        if kind is dict:
            return self._combine("dict", [list(value), list(value.values())])
        if kind in (set, frozenset):
            return self._combine(kind.__name__, list(value), is_ordered=False)
        if kind is Handle:
            self.texts |= value._fingerprint.texts
            return self._combine("handle", [value._fingerprint.digest, *value._classes])
        if kind is types.CodeType:
            names = repr([getattr(value, f"co_{field}") for field in _CODE_NAMES]).encode()
            fields = [getattr(value, f"co_{field}") for field in _CODE_FIELDS]
            return self._combine("code", [names, *fields, getattr(value, "co_exceptiontable", None)])
        # scikit-learn gives each fit a context for its callbacks, which has a random id and the time.
        if kind.__name__ == "CallbackContext" and kind.__module__[:8] == "sklearn." and hasattr(value, "_callbacks"):
            return self._combine("callbacks", [value._callbacks])
        if isinstance(value, os.PathLike):
            self.texts.add(os.path.join(".", os.fsdecode(value)))
        return self._combine(*self._take_apart(value))

    def _take_apart(self, value: Any) -> tuple[str, list[Any]]:
        """Gives what pickle would rebuild the value from, less whatever differs between processes."""
        reduced = self._pickler.reducer_override(value)
        if isinstance(value, (type, types.FunctionType)) and reduced is NotImplemented:
            return "imported", [self._hash_imported(value.__module__, value.__qualname__)]
        if isinstance(value, types.FunctionType) and reduced[0] is not rebuild_dispatcher:
            own_modules = [digest for digest in map(self._hash_module, list_modules(value)) if digest]
            return "function", [value.__qualname__.encode(), own_modules, *list_captured(value)]
        if isinstance(value, type) and len(reduced) > 2:
            members = reduced[2][0]
            # cloudpickle sorts the members, but their order may matter, as in a dataclass.
            own = {name: members[name] for name in [*vars(value), *members] if name in members.keys() - _INCIDENTAL}
            return "class", [*_drop_class_ids(reduced[1]), own]
        if reduced is NotImplemented:
            reducer = self._pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        if isinstance(reduced, str):
            return "imported", [self._hash_imported(getattr(value, "__module__", None) or "", reduced)]
        build, arguments, state, items, pairs = [*reduced, None, None, None][:5]
        if isinstance(value, (set, frozenset)):
            arguments = (set(value),)
        elif type(value).__name__ == "TypeVar":
            arguments = _drop_class_ids(arguments)
        return "object", [build, arguments, state, list(items or ()), list(pairs or ())]

    def _hash_imported(self, module: str, name: str) -> bytes:
        return _hash(f"import {module} {name}", self._hash_module(module))

    def _combine(self, label: str, parts: list[Any] | tuple[Any, ...], is_ordered: bool = True) -> _Step:
        if is_ordered and _SCALARS.issuperset(map(type, parts)):
            self.texts.update(part for part in parts if type(part) is str)
            return _hash(f"{label} of scalars", marshal.dumps(parts, _MARSHAL_VERSION))
        digests = []
        for part in parts:
            digests.append((yield part))
        return _hash(label, b"".join(digests if is_ordered else sorted(digests)))


def _drop_class_ids(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part for part in arguments if not (isinstance(part, str) and _CLASS_ID.fullmatch(part)))


def _hash(label: str, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(label.encode() + b"\0")
    digest.update(content)
    return digest.digest()
