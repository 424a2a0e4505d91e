"""joblib's batches share their large arrays, wherever in their arguments those are. Runners use this module too."""

from __future__ import annotations

import contextvars
import sys
import weakref
from typing import TYPE_CHECKING, Any, Callable

from . import _pickling

if TYPE_CHECKING:
    from ._files import Handle


def run_batch(batch: Callable[[], list[Any]]) -> list[Any]:
    return batch()


class SharedArrays:
    """Each array is `put` once. `max_nbytes` and `mmap_mode` mean what they do to loky, joblib's default."""

    def __init__(self, put: Callable[[Any], Handle[Any]], max_nbytes: int | None, mmap_mode: str | None) -> None:
        self._put = put
        self._max_nbytes = None if mmap_mode is None else max_nbytes
        self._is_writable = mmap_mode != "r"
        self._handles: dict[int, tuple[weakref.ref[Any], Handle[Any]]] = {}

    def reduce(self, value: Any) -> Any:
        """Gives what an array is pickled as, and NotImplemented for a value that is pickled as usual."""
        numpy = sys.modules.get("numpy")
        if numpy is None or type(value) not in (numpy.ndarray, numpy.memmap) or value.dtype.hasobject:
            return NotImplemented
        from joblib._memmapping_reducer import _get_backing_memmap, _reduce_memmap_backed

        # Tasks write their output to such a file, and what they wrote to a copy would be lost.
        mapped = _get_backing_memmap(value)
        if mapped is not None and mapped.mode in ("r+", "w+"):
            return _reduce_memmap_backed(value, mapped)
        if self._max_nbytes is None or value.nbytes <= self._max_nbytes:
            return NotImplemented
        key, handles = id(value), self._handles
        if key in handles:
            return take_array, (handles[key][1], self._is_writable, None)
        # In an empty context, the array's own pickling does not come back here.
        handle = contextvars.Context().run(self._put, numpy.asarray(value))
        # The entry goes with its array, whose id another may then get.
        owner = weakref.ref(self)
        handles[key] = (weakref.ref(value, lambda _: getattr(owner(), "_handles", {}).pop(key, None)), handle)
        return take_array, (handle, self._is_writable, handle._file.id)


def take_array(array: Any, is_writable: bool, first_use: str | None) -> Any:
    """No batch may change what a later one gets. A runner keeps no array for its first batch, often its only one."""
    if first_use is not None:
        _pickling.resolver.caller.forget_shared(first_use)
    if is_writable:
        return array.copy(order="K")
    array.flags.writeable = False
    return array.view()
