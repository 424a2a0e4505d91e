"""A value travels as plain JSON, as a small pickle in base64, or as a reference to a value file that holds its pickle.

Both the script and the runners use this module. A class that only the script has, such as one from a notebook's cell,
goes to the runners whole, with a token. It comes back as that token, so a result is an instance of the script's
own class.
"""

from __future__ import annotations

import binascii
import functools
import importlib
import os
import pickle
import sys
import types
import weakref
from typing import Any, BinaryIO, Callable

import cloudpickle

PICKLE_TAG = "$drover.pickle"
FILE_TAG = "$drover.file"
PROTOCOL = 5
MAX_INLINE_BYTES = 32 * 2**10
_MAX_EXACT = 2**53
_MAX_JSON_CONTAINERS = 64

CreateFile = Callable[[], "tuple[str, BinaryIO]"]
OpenFile = Callable[[str], BinaryIO]


def is_json(value: Any) -> bool:
    """Whether a value is small, and JSON would give it back exactly."""
    return -_MAX_EXACT < value < _MAX_EXACT if type(value) is int else _spend(value, MAX_INLINE_BYTES, set()) >= 0


def _spend(value: Any, budget: int, seen: set[int]) -> int:
    """Gives what is left of the budget after the value's JSON, which is below zero if it has none."""
    kind = type(value)
    if kind is str:
        if len(value) > budget or not (value.isascii() or value.isprintable()):
            return -1
        return budget - 3 - len(value) * (2 if value.isascii() and value.isprintable() else 12)
    if kind is int or kind is float:
        return budget - 25 if -_MAX_EXACT < value < _MAX_EXACT else -1
    if value is None or kind is bool:
        return budget - 6
    # A container that appears twice would come back as two.
    if (kind is not list and kind is not dict) or id(value) in seen or len(seen) >= _MAX_JSON_CONTAINERS:
        return -1
    seen.add(id(value))
    if len(value) > budget // 6 or (kind is dict and not all(type(key) is str and key[:1] != "$" for key in value)):
        return -1
    for member in [*value, *value.values()] if kind is dict else value:
        budget = _spend(member, budget, seen)
        if budget < 0:
            return -1
    return budget - 3


class Sink:
    """Takes a pickle, and keeps it in memory until it is large enough for a value file."""

    def __init__(self, create_file: CreateFile) -> None:
        self.size = 0
        self.file_id: str | None = None
        self._create_file = create_file
        self._file: BinaryIO | None = None
        self._pieces: list[bytes] = []

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += len(view)
        if self._file is None and self.size <= MAX_INLINE_BYTES:
            self._pieces.append(bytes(view))
        else:
            self.spill().write(view)

    def spill(self) -> BinaryIO:
        if self._file is None:
            self.file_id, self._file = self._create_file()
            self._file.writelines(self._pieces)
        return self._file

    def __enter__(self) -> Sink:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            self._file.close()

    def build_value(self, about: str) -> dict[str, Any]:
        if self.file_id is not None:
            return {FILE_TAG: self.file_id, "codec": "pickle", "bytes": self.size, "about": about}
        return {PICKLE_TAG: to_base64(b"".join(self._pieces)), "about": about}


def to_base64(pickled: bytes) -> str:
    return binascii.b2a_base64(pickled, newline=False).decode()


def build_unsendable_error(what: str, cause: Exception) -> Exception:
    """The error has the class that pickle itself raised, as it does with ProcessPoolExecutor."""
    kind = type(cause) if type(cause) in (TypeError, AttributeError) else pickle.PicklingError
    return kind(f"{what} cannot be pickled: {cause}")


def load_value(value: Any, open_file: OpenFile) -> Any:
    """Gives what a value stands for, once its JSON has been parsed."""
    if type(value) is not dict:
        return value
    if PICKLE_TAG in value:
        return pickle.loads(binascii.a2b_base64(value[PICKLE_TAG]))
    if FILE_TAG not in value:
        return value
    with open_file(value[FILE_TAG]) as file:
        return pickle.load(file)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        super().__init__(file, PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        # Pickle would call the class with `args`, which are seldom the arguments of a constructor of the user's own.
        if isinstance(value, BaseException) and _has_own_constructor(type(value)):
            reduced: Any = value.__reduce__()
            _, arguments, *state = reduced
            return (rebuild_exception, (type(value), arguments), *state)
        # Before Python 3.12, this descriptor holds a lock, which would keep its class from being sent.
        if type(value) is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is _CACHED and not _is_importable(value):
            return _rebuild_cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is types.FunctionType and value.__code__ is _DISPATCHER and not _is_importable(value):
            return rebuild_dispatcher, (dict(vars(value)["registry"]),)
        # With a copy of the generator behind `from random import random`, all runners would draw the same numbers.
        for module, name in _GLOBAL_GENERATORS if type(value).__name__ in ("Random", "RandomState") else ():
            if value is getattr(sys.modules.get(module), name, None):
                return _import_member, (module, name)
        return super().reducer_override(value)


_CACHED: Any = type(functools.lru_cache(print))
_DISPATCHER = getattr(functools.singledispatch(print), "__code__", None)
_GLOBAL_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))


def _is_importable(value: Any) -> bool:
    found = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _rebuild_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def rebuild_dispatcher(registry: dict[type, Callable[..., Any]]) -> Any:
    dispatcher = functools.singledispatch(registry[object])
    for kind, function in registry.items():
        dispatcher.register(kind, function)
    return dispatcher


def _import_member(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _find_builtin_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _has_own_constructor(kind: Any) -> bool:
    base = _find_builtin_base(kind)
    is_reduced_as_usual = kind.__reduce__ is base.__reduce__ and kind.__reduce_ex__ is base.__reduce_ex__
    return is_reduced_as_usual and hasattr(kind.__init__, "__code__")


def rebuild_exception(kind: type, arguments: tuple[Any, ...]) -> Any:
    base = _find_builtin_base(kind)
    error = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    return error


tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[str | tuple[str, str], type] = weakref.WeakValueDictionary()


def register_class(kind: type, token: str | None = None) -> str:
    token = tokens.setdefault(kind, token or os.urandom(12).hex())
    _classes[token] = _classes[kind.__module__, kind.__qualname__] = kind
    return token


def find_class(token: str, module: str, name: str, copy: bytes | None) -> Any:
    """A stored value has the token of an earlier process. It gets the class of that name, or else its own copy."""
    found = _classes.get(token) or _classes.get((module, name)) or getattr(sys.modules.get(module), name, None)
    if isinstance(found, type):
        return found
    if copy is None:
        raise pickle.UnpicklingError(f"the value needs the class {module}.{name}, which is not defined here")
    return pickle.loads(copy)


class _Resolver:
    """Inside a runner, the caller gives the values of handles and futures. Anywhere else they are not to be had."""

    caller: Any = None


resolver = _Resolver()


def find_shared(file_id: str, classes: list[type]) -> Any:
    return resolver.caller.find_shared(file_id, classes) if resolver.caller else "<a value of pool.put>"


def find_dependency(index: int) -> Any:
    return resolver.caller.find_dependency(index) if resolver.caller else "<the result of another call>"
