"""The script pickles functions and arguments with this, and so learns what the runners need in order to load them."""

from __future__ import annotations

import pickle
import types
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, Callable

from . import _pickling
from ._files import Handle, ValueFiles
from ._functions import list_modules

# The joblib backend sets this while it submits a batch. It is asked first how each object is to be pickled.
extra_reducer: ContextVar[Callable[[Any], Any] | None] = ContextVar("extra_reducer", default=None)


class CallPickler(_pickling.Pickler):
    def __init__(self, file: Any, files: ValueFiles) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self.functions: list[types.FunctionType] = []
        self.classes: list[type] = []
        self.handles: list[Handle[Any]] = []
        self.futures: list[Future[Any]] = []
        self._files = files
        self._end = _End()
        self._extra_reducer = extra_reducer.get()

    def write(self, value: Any, what: str) -> None:
        try:
            self.dump((value, self._end))
        except (TypeError, AttributeError, RecursionError, pickle.PicklingError) as error:
            raise _pickling.build_unsendable_error(what, error) from error

    def reducer_override(self, value: Any) -> Any:
        if value is self._end:
            classes = [(_pickling.register_class(kind), kind) for kind in self.classes]
            return tuple, ([list(self.globals_ref.values()), classes],)
        if type(value) is Handle and value._file.files is self._files:
            self.handles.append(value)
            return _pickling.find_shared, (value._file.id, value._classes)
        if isinstance(value, Future):
            self.futures.append(value)
            return _pickling.find_dependency, (len(self.futures) - 1,)
        reduced = self._extra_reducer(value) if self._extra_reducer else NotImplemented
        if reduced is not NotImplemented:
            return reduced
        reduced = super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif reduced is NotImplemented:
            if callable(value):
                self.modules.add(str(getattr(value, "__module__", "")))
        elif isinstance(value, types.FunctionType):
            self.functions.append(value)
            self.modules.update(list_modules(value))
        elif isinstance(value, type) and len(reduced) > 2:
            self.classes.append(value)
        return reduced

    def refuse_futures(self, what: str) -> None:
        if self.futures:
            raise TypeError(f"{what} holds a future. Give the future to the call as an argument instead.")


class _End:
    """This object ends a pickle, and is written as the globals and classes that the value has brought along."""
