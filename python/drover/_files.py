"""The script's value files hold its large arguments, its functions and the values of `put`."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, TypeVar

from ._connection import Connection

if TYPE_CHECKING:
    from ._call_pickler import CallPickler
    from ._fingerprint import Fingerprint

T = TypeVar("T")


class ValueFile:
    """The file is released when this object is collected, so each call holds those that it needs."""

    def __init__(self, files: ValueFiles) -> None:
        self.id = os.urandom(8).hex()
        self.files = files

    def create(self) -> tuple[str, BinaryIO]:
        path = os.path.join(self.files.folder, self.id)
        return self.id, open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))

    def publish(self) -> None:
        """Offers the file to the workers, once it has been written."""
        self.files.added.append(self.id)

    def __del__(self) -> None:
        self.files.released.append(self.id)


class ValueFiles:
    def __init__(self, connection: Connection, folder: str) -> None:
        self.folder = folder
        self.added: collections.deque[str] = collections.deque()
        self.released: collections.deque[str] = collections.deque()
        self._connection = connection
        self._lock = threading.Lock()

    def open_once(self, file_id: str) -> BinaryIO:
        """Opens a file that Drover has put in the folder, and releases it."""
        file = open(os.path.join(self.folder, file_id), "rb")
        self.released.append(file_id)
        return file

    def flush(self) -> None:
        """Tells Drover of the changes. When it returns, workers can fetch every file that has been published."""
        with self._lock:
            released = _drain(self.released)
            added = _drain(self.added)
            if added or released:
                self._connection.call("values.update", add=added, release=released)

    def flush_released(self) -> None:
        """A failure is left to those whose calls it affects."""
        if self.released and not self._lock.locked():
            with contextlib.suppress(Exception):
                self.flush()


def _drain(queue: collections.deque[str]) -> list[str]:
    return [queue.popleft() for _ in range(len(queue))]


class Handle(Generic[T]):
    """`Pool.put` gives a handle. Anywhere among the arguments of a call, it arrives as its value."""

    def __init__(self, file: ValueFile, about: str, pickler: CallPickler, fingerprint: Fingerprint) -> None:
        self._file = file
        self._about = about
        self._classes = pickler.classes
        self._inner_handles = pickler.handles
        self._fingerprint = fingerprint

    def __repr__(self) -> str:
        return f"put({self._about})"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a handle can only be given to calls of its own pool")

    # A handle never changes, and scikit-learn copies the parameters of an estimator.
    def __copy__(self) -> Handle[T]:
        return self

    def __deepcopy__(self, memo: object) -> Handle[T]:
        return self
