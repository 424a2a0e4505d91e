"""The encoder turns a call into the input of a task, as its function and arguments are at that moment.

An input names its function and the script's modules by the ids of their value files. With small arguments that JSON can
hold, it is the list `[function, modules, *args]`. Otherwise it is the pickle of the arguments, with those ids as
further members. `_caller.py` reads both.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import operator
import pickle
import threading
import types
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from . import _pickling
from ._call_pickler import CallPickler
from ._describing import describe
from ._files import Handle, ValueFile, ValueFiles
from ._fingerprint import Fingerprint, compute_fingerprint
from ._functions import list_captured
from ._modules import OwnModules
from ._paths import select_paths
from ._pickling import Sink, is_json

_MAX_FUNCTIONS = 32
_MAX_INLINE_FUNCTION_BYTES = 4096
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, types.CodeType, types.ModuleType)
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Input(NamedTuple):
    text: str
    kept_alive: Any
    """These objects must live until the call has ended, since they stand for its files and classes."""
    file_bytes: int = 0


class Blocked(NamedTuple):
    """A call has futures among its arguments. `finish` gives its input once they are all done."""

    futures: list[Future[Any]]
    finish: Callable[[], Input]


class _HashingSink:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.size = 0
        self.start = b""

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.digest.update(view)
        self.size += len(view)
        if self.size <= _MAX_INLINE_FUNCTION_BYTES:
            self.start += view


@dataclass
class Function:
    """A function or callable object, as it was when it was pickled."""

    name: str
    file: ValueFile
    modules: set[str]
    kept_alive: list[Any]
    fingerprint: Fingerprint
    pickled: bytes | None
    """A small function travels with its first call, since a closure often has no second. After that it is a file."""
    uses: int = 0
    modules_file: ValueFile | None = None
    prefix: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Encoder:
    def __init__(self, files: ValueFiles, is_named: bool) -> None:
        self._files = files
        self._is_named = is_named
        self._modules = OwnModules(files)
        self._lock = threading.Lock()
        self._by_hash: collections.OrderedDict[bytes, Function] = collections.OrderedDict()
        # A function that captures only immutable values needs no pickling while it has the same ones.
        self._unchanging: dict[Any, tuple[list[types.FunctionType], list[Any], Function]] = {}
        self._setup_fingerprint = Fingerprint()
        self._setup_modules: list[str] = []
        self._setup_kept_alive: list[Any] = []

    def encode_setup(self, initializer: Callable[..., object] | None, args: tuple[Any, ...]) -> dict[str, Any]:
        if initializer is None:
            return {"initializer": None, "modules": None}
        value, pickler, file = self._pickle((initializer, args), "the initializer", "")
        pickler.refuse_futures("the initializer")
        modules = self._modules.publish(pickler.modules)
        self._setup_kept_alive = [file, modules, pickler.classes, pickler.handles]
        self._setup_modules = sorted(pickler.modules)
        self._setup_fingerprint = self._compute_fingerprint((initializer, args))
        return {"initializer": value, "modules": modules.id}

    def put(self, value: Any) -> Handle[Any]:
        file, pickler = self._write_file(value, "the value")
        self._modules.publish(pickler.modules)
        return Handle(file, describe(value), pickler, self._compute_fingerprint(value))

    def encode_function(self, function: Any) -> Function:
        has_changed = self._modules.refresh()
        if has_changed:
            with self._lock:
                self._by_hash.clear()
                self._unchanging.clear()
        is_plain = type(function) in (types.FunctionType, types.BuiltinFunctionType)
        known = self._unchanging.get(function) if is_plain else None
        if known:
            parts, before, encoded = known
            now = [value for part in parts for value in list_captured(part)]
            if len(now) == len(before) and all(map(operator.is_, now, before)):
                return encoded
        sink = _HashingSink()
        pickler = CallPickler(sink, self._files)
        pickler.write(function, "the function")
        pickler.refuse_futures("the function")
        encoded = self._by_hash.get(sink.digest.digest()) or self._build_function(function, pickler, sink)
        captured = [value for part in pickler.functions for value in list_captured(part)]
        with self._lock:
            self._by_hash[sink.digest.digest()] = encoded
            self._by_hash.move_to_end(sink.digest.digest())
            if len(self._by_hash) > _MAX_FUNCTIONS:
                self._by_hash.popitem(last=False)
            if len(self._unchanging) >= _MAX_FUNCTIONS:
                self._unchanging.clear()
            if is_plain and not pickler.classes and all(map(_is_known_by_identity, [function, *captured])):
                self._unchanging[function] = (pickler.functions, captured, encoded)
        return encoded

    def encode_call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Input | Blocked:
        function.uses += 1
        if function.pickled is not None and function.uses > 1:
            self._publish_function(function)
        if kwargs or self._is_named or function.pickled is not None or not args:
            return self._encode_pickled(function, args, kwargs)
        if len(args) == 1 and type(args[0]) is int and is_json(args[0]):
            rest = f"{args[0]}]"
        elif is_json(list(args)):
            rest = _to_json(args)[1:]
        else:
            return self._encode_pickled(function, args, kwargs)
        modules, prefix = function.modules_file, function.prefix
        if modules is None or modules.id not in prefix or not self._modules.is_current(modules):
            modules = self._modules.publish(function.modules)
            prefix = f'["{function.file.id}","{modules.id}",'
            function.modules_file, function.prefix = modules, prefix
        return Input(prefix + rest, (function, modules))

    def _encode_pickled(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Input | Blocked:
        about = f"{function.name}(…)"
        if self._is_named:
            words = [*map(describe, args), *(f"{name}={describe(value)}" for name, value in kwargs.items())]
            about = f"{function.name}({', '.join(words)})"[:200]
        envelope, pickler, file = self._pickle((args, kwargs), "an argument", about)
        envelope["function"] = function.file.id
        pickled = function.pickled
        if pickled is not None:
            envelope["code"] = _pickling.to_base64(pickled)
        kept_alive = [function, file, pickler.classes, pickler.handles]
        names, futures = function.modules | pickler.modules, pickler.futures
        fingerprint = self._compute_fingerprint((args, kwargs))
        for future in futures:
            if future.done() and not future.cancelled() and future.exception() is None:
                self._encode_result(future)

        def finish() -> Input:
            results = [self._encode_result(future) for future in futures]
            if results:
                envelope["after"] = [result.value for result in results]
            modules = self._modules.publish(names)
            envelope["modules"] = modules.id
            if self._is_named:
                envelope.update(self._identify(function, [fingerprint, *(result.fingerprint for result in results)]))
            return Input(_to_json(envelope), [kept_alive, modules, results], envelope.get("bytes", 0))

        return Blocked(futures, finish) if futures else finish()

    def _identify(self, function: Function, of_arguments: list[Fingerprint]) -> dict[str, Any]:
        """Gives the members by which a named pool recognizes a call. Drover wants the key last."""
        of_code = [self._setup_fingerprint, function.fingerprint]
        # A runner calls the initializer again when one of its modules has been reloaded.
        digests = [*(part.digest for part in of_code + of_arguments), *map(self._modules.require, self._setup_modules)]
        texts = ({text for part in parts for text in part.texts} for parts in (of_arguments, of_code))
        return {"paths": select_paths(*texts), "key": hashlib.sha256(b"".join(digests)).hexdigest()[:32]}

    def _encode_result(self, future: Any) -> _Dependency:
        """A result is pickled once, however many calls take it."""
        known: _Dependency | None = getattr(future, "_drover_argument", None)
        if known is not None and known.files is self._files:
            return known
        result = future.result()
        value, pickler, file = self._pickle(result, "the result of an earlier call", "")
        pickler.refuse_futures("the result of an earlier call")
        self._modules.publish(pickler.modules)
        kept_alive = [file, pickler.classes, pickler.handles]
        dependency = _Dependency(value, kept_alive, self._compute_fingerprint(result), self._files)
        with contextlib.suppress(AttributeError):
            future._drover_argument = dependency
        return dependency

    def _build_function(self, function: Any, pickler: CallPickler, sink: _HashingSink) -> Function:
        name = getattr(function, "__name__", None) or getattr(getattr(function, "func", None), "__name__", None)
        is_small = sink.size <= _MAX_INLINE_FUNCTION_BYTES
        return Function(
            name=str(name or type(function).__name__),
            file=ValueFile(self._files) if is_small else self._write_file(function, "the function")[0],
            modules=pickler.modules,
            kept_alive=[pickler.classes, pickler.handles],
            fingerprint=self._compute_fingerprint(function),
            pickled=sink.start if is_small else None,
        )

    def _publish_function(self, function: Function) -> None:
        with function.lock:
            if function.pickled is None:
                return
            with function.file.create()[1] as stream:
                stream.write(function.pickled)
            function.file.publish()
            function.pickled = None

    def _pickle(self, value: Any, what: str, about: str) -> tuple[dict[str, Any], CallPickler, list[ValueFile]]:
        created: list[ValueFile] = []

        def create_file() -> Any:
            created.append(ValueFile(self._files))
            return created[0].create()

        with Sink(create_file) as sink:
            pickler = CallPickler(sink, self._files)
            pickler.write(value, what)
        for file in created:
            file.publish()
        return sink.build_value(about), pickler, created

    def _write_file(self, value: Any, what: str) -> tuple[ValueFile, CallPickler]:
        file = ValueFile(self._files)
        with file.create()[1] as stream:
            pickler = CallPickler(stream, self._files)
            pickler.write(value, what)
        pickler.refuse_futures(what)
        file.publish()
        return file, pickler

    def _compute_fingerprint(self, value: Any) -> Fingerprint:
        return compute_fingerprint(value, self._modules.require) if self._is_named else Fingerprint()


class _Dependency(NamedTuple):
    value: dict[str, Any]
    kept_alive: list[Any]
    fingerprint: Fingerprint
    files: ValueFiles


def _is_known_by_identity(value: Any) -> bool:
    """Whether one object always gives the same pickle, apart from the functions and classes that are sent whole."""
    if type(value) in (tuple, frozenset):
        return all(map(_is_known_by_identity, value))
    if type(value) is types.BuiltinFunctionType:
        return value.__self__ is None or isinstance(value.__self__, types.ModuleType)
    return type(value) in _IMMUTABLE or isinstance(value, (type, types.FunctionType, Handle))
