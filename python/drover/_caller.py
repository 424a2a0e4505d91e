"""The caller makes a Python pool's calls inside a runner, and keeps their functions and shared values between calls."""

from __future__ import annotations

import collections
import contextlib
import io
import os
import pickle
import sys
import traceback
import types
from typing import Any, Callable

import cloudpickle

from drover_modules import IMPORTER
from drover_values import EncodedError, create_value, open_value, untimed

from . import _context, _pickling
from ._pickling import MAX_INLINE_BYTES, PICKLE_TAG, Sink, describe, is_json, load_value

_MAX_FUNCTIONS = 32
_MAX_SHARED_BYTES = 2 * 2**30
_MIN_SHARED_VALUES = 4
_MAX_ERROR_CHARS = 16384
_MAX_EXCEPTION_BYTES = 2**20
_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


class _ResultPickler(_pickling.Pickler):
    def __init__(self, file: Any, is_stored: bool) -> None:
        super().__init__(file)
        self._is_stored = is_stored

    def reducer_override(self, value: Any) -> Any:
        token = _pickling.tokens.get(value) if isinstance(value, type) else None
        if token is None:
            return super().reducer_override(value)
        copy = _copy_class(value) if self._is_stored else None
        return _pickling.find_class, (token, value.__module__, value.__qualname__, copy)


def _copy_class(kind: type) -> bytes | None:
    """A stored result brings a copy of its class for readers that lack it, unless the class refers to large data."""
    with contextlib.suppress(Exception):
        copy: bytes = cloudpickle.dumps(kind, _pickling.PROTOCOL)
        if len(copy) <= MAX_INLINE_BYTES:
            return copy
    return None


class Caller:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._is_stored: bool = settings["isStored"]
        self._functions: collections.OrderedDict[str, Callable[..., Any]] = collections.OrderedDict()
        self._shared: collections.OrderedDict[str, tuple[Any, int]] = collections.OrderedDict()
        self._modules_id: str | None = None
        self._initialized: dict[str, dict[str, Any]] = {}
        self._dependencies: list[Any] = []
        self._inner: Any = None
        self._context: _context.Context | None = None
        _pickling.resolver.caller = self
        _context.find_current = self._find_context
        _replace_main_module()
        self._use_modules(settings["modules"])
        self._initialize()

    def call(self, envelope: Any, inner: Any) -> Any:
        self._inner = inner
        try:
            if type(envelope) is list:
                function_id, modules_id, *args = envelope
                function = self._functions.get(function_id) if modules_id == self._modules_id else None
                result = (function or self._prepare(function_id, modules_id, None))(*args)
            else:
                result = self._call_pickled(envelope)
            if type(result) is types.CoroutineType:
                import asyncio

                result = asyncio.run(result)
            return result if is_json(result) or isinstance(result, inner.suspend) else self._encode_result(result)
        except BaseException as error:
            raise EncodedError(self._encode_error(error)) from None
        finally:
            self._inner = self._context = None

    def find_shared(self, file_id: str) -> Any:
        """Gives the value of a handle. The latest few stay decoded whatever their size."""
        shared = self._shared
        if file_id not in shared:
            with untimed(), open_value(file_id) as file:
                shared[file_id] = (self._adopt(pickle.load(file)), file.tell())
            while len(shared) > _MIN_SHARED_VALUES and sum(size for _, size in shared.values()) > _MAX_SHARED_BYTES:
                shared.popitem(last=False)
        shared.move_to_end(file_id)
        return shared[file_id][0]

    def forget_shared(self, file_id: str) -> None:
        self._shared.pop(file_id, None)

    def find_dependency(self, index: int) -> Any:
        return self._dependencies[index]

    def _call_pickled(self, envelope: dict[str, Any]) -> Any:
        # The first arguments of a function may import packages too.
        with contextlib.nullcontext() if envelope["function"] in self._functions else untimed():
            function = self._prepare(envelope["function"], envelope["modules"], envelope.get("code"))
            try:
                self._dependencies = [self._load(value) for value in envelope.get("after", ())]
                args, kwargs = self._load(envelope)
            finally:
                self._dependencies = []
        return function(*args, **kwargs)

    def _prepare(self, function_id: str, modules_id: str | None, code: str | None) -> Callable[..., Any]:
        """Loading a function imports its packages, which may take longer than the timeout of a call."""
        if modules_id != self._modules_id:
            with untimed():
                is_reloaded = self._use_modules(modules_id)
                if is_reloaded:
                    self._functions.clear()
                    self._shared.clear()
                    self._initialize()
        if function_id not in self._functions:
            with untimed():
                self._functions[function_id] = self._load({PICKLE_TAG: code} if code else _refer_to(function_id))
            if len(self._functions) > _MAX_FUNCTIONS:
                self._functions.popitem(last=False)
        self._functions.move_to_end(function_id)
        return self._functions[function_id]

    def _use_modules(self, modules_id: str | None) -> bool:
        """Returns True if a module that was already imported has changed, and so all of them were unloaded."""
        is_reloaded = False
        if modules_id is not None and IMPORTER.version is not None:
            is_reloaded = IMPORTER.version.add_modules(*load_value(_refer_to(modules_id), open_value))
        self._modules_id = modules_id
        return is_reloaded

    def _initialize(self) -> None:
        self._initialized = {}
        if self._settings["initializer"] is None:
            return
        (initializer, args), (namespaces, _) = loaded = load_value(self._settings["initializer"], open_value)
        self._adopt(loaded)
        initializer(*args)
        self._initialized = {namespace.get("__name__"): namespace for namespace in namespaces}

    def _load(self, value: dict[str, Any]) -> Any:
        return self._adopt(load_value(value, open_value))

    def _adopt(self, loaded: Any) -> Any:
        """Each pickle brings its own copy of the script's globals, in which the initializer's take precedence."""
        value, (namespaces, classes) = loaded
        for token, kind in classes:
            _pickling.register_class(kind, token)
            _publish(kind)
        for namespace in namespaces:
            namespace.update(self._initialized.get(namespace.get("__name__"), ()))
            for member in list(namespace.values()):
                if isinstance(member, types.FunctionType):
                    _publish(member)
        return value

    def _find_context(self) -> _context.Context:
        if self._inner is None:
            raise RuntimeError("drover.context() works only while a call is running")
        self._context = self._context or _context.Context(self._inner, self._dump)
        return self._context

    def _dump(self, value: Any) -> bytes:
        with io.BytesIO() as file:
            _ResultPickler(file, self._is_stored).dump(value)
            return file.getvalue()

    def _encode_result(self, result: Any) -> dict[str, Any]:
        with Sink(create_value) as sink:
            try:
                _ResultPickler(sink, self._is_stored).dump(result)
            except (TypeError, AttributeError, RecursionError, pickle.PicklingError) as error:
                raise _pickling.build_unsendable_error("the call's result", error) from None
        return sink.build_value(describe(result) if self._is_stored else type(result).__name__)

    def _encode_error(self, error: BaseException) -> dict[str, Any]:
        trace = traceback.TracebackException.from_exception(error)
        trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_PACKAGE_FOLDER)]
        lines = list(trace.format())
        message = _format_message(error)
        thrown = {
            "name": type(error).__name__,
            "message": message,
            "stack": "".join(lines).rstrip()[-_MAX_ERROR_CHARS:],
        }
        # An exception that holds a lock, a socket or a large array still comes back as its class, with its message.
        for candidate in (error, _Reduced(_pickling.rebuild_exception, (type(error), (message,)))):
            with contextlib.suppress(Exception):
                pickled = self._dump(candidate)
                if len(pickled) <= _MAX_EXCEPTION_BYTES:
                    pickle.loads(pickled)
                    return {**thrown, "fields": {"pickle": _pickling.to_base64(pickled)}}
        return thrown


class _Reduced:
    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _format_message(error: BaseException) -> str:
    try:
        return str(error)[:_MAX_ERROR_CHARS]
    except Exception:
        return ""


def _refer_to(file_id: str) -> dict[str, str]:
    return {_pickling.FILE_TAG: file_id}


def _replace_main_module() -> None:
    """The script's classes and functions get a `__main__` to themselves, where `pickle.dump` finds them."""
    runner = sys.modules["__main__"]
    if not hasattr(runner, "__runner__"):
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__runner__=runner, __file__=runner.__file__)


def _publish(member: Any) -> None:
    if member.__module__ == "__main__" and member.__qualname__.isidentifier():
        setattr(sys.modules["__main__"], member.__qualname__, member)
