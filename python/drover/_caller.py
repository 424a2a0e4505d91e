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

from . import _context, _logging, _pickling
from ._describing import build_preview, describe
from ._pickling import MAX_INLINE_BYTES, PICKLE_TAG, Sink, is_json, load_value
from ._script_state import ClassVersions, ScriptState, read_versions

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
        self._functions: collections.OrderedDict[str, tuple[Callable[..., Any], ClassVersions]] = (
            collections.OrderedDict()
        )
        self._shared: collections.OrderedDict[str, tuple[Any, int]] = collections.OrderedDict()
        self._modules_id: str | None = None
        self._state = ScriptState()
        self._dependencies: list[Any] = []
        self._runner_context: Any = None
        self._context: _context.Context | None = None
        _pickling.resolver.caller = self
        _context.find_current = self._find_context
        _logging.apply_settings(settings["logging"])
        sys.argv = settings["argv"]
        self._use_modules(settings["modules"])
        self._initialize()

    def call(self, envelope: Any, runner_context: Any) -> Any:
        self._runner_context = runner_context
        try:
            if type(envelope) is list:
                function_id, modules_id, *args = envelope
                result = self._prepare(function_id, modules_id, None)(*args)
            else:
                result = self._call_pickled(envelope)
            if type(result) is types.CoroutineType:
                import asyncio

                result = asyncio.run(result)
            return (
                result if is_json(result) or isinstance(result, runner_context.suspend) else self._encode_result(result)
            )
        except BaseException as error:
            raise EncodedError(self._encode_error(error)) from None
        finally:
            self._runner_context = self._context = None

    def find_shared(self, file_id: str, classes: list[type]) -> Any:
        """Gives the value of a handle. The latest few stay decoded whatever their size."""
        shared = self._shared
        if file_id not in shared:
            # The call has brought the value's classes as they are now, and the file has them as they were at `put`.
            versions = read_versions(classes)
            with untimed(), open_value(file_id) as file:
                shared[file_id] = (self._state.unpack(pickle.load(file))[0], file.tell())
            self._state.restore(versions)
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
                self._dependencies = [self._load(value)[0] for value in envelope.get("after", ())]
                args, kwargs = self._load(envelope)[0]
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
        function, versions = self._functions[function_id]
        if versions:
            self._state.restore(versions)
        return function

    def _use_modules(self, modules_id: str | None) -> bool:
        """Returns True if a module that was already imported has changed, and so all of them were unloaded."""
        is_reloaded = False
        if modules_id is not None and IMPORTER.version is not None:
            is_reloaded = IMPORTER.version.add_modules(*load_value(_refer_to(modules_id), open_value))
        self._modules_id = modules_id
        return is_reloaded

    def _initialize(self) -> None:
        if self._settings["initializer"] is not None:
            self._state.initialize(load_value(self._settings["initializer"], open_value))

    def _load(self, value: dict[str, Any]) -> tuple[Any, ClassVersions]:
        return self._state.unpack(load_value(value, open_value))

    def _find_context(self) -> _context.Context:
        if self._runner_context is None:
            raise RuntimeError("drover.context() works only while a call is running")
        self._context = self._context or _context.Context(self._runner_context, self._dump)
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
        if not self._is_stored:
            return sink.build_value(type(result).__name__)
        value, preview = sink.build_value(describe(result)), build_preview(result)
        return value if preview is None else {**value, "preview": preview}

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
