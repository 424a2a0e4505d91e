"""What a runner has left to do when it exits."""

import atexit
import fcntl
import gc
import io
import os
import stat
import sys
from typing import Any, Callable, List, Set

from drover_modules import SourceLoader

COMPRESSORS = ("gzip", "bz2", "lzma")
own_handlers: List[Callable[..., Any]] = []


def close_files() -> None:
    """Runs after all other exit handlers. Python's collector may close a file before a buffer that writes to it."""
    if written_fds() <= INHERITED_FDS:
        return
    streams = [value for value in gc.get_objects() if issubclass(type(value), io.IOBase)]
    # Text goes into a compressed file, and that into a plain one.
    streams.sort(key=lambda stream: (not isinstance(stream, io.TextIOBase), type(stream).__module__ not in COMPRESSORS))
    for stream in streams:
        finish(stream)


def finish(stream: Any) -> None:
    """Plain files are only flushed, since a `__del__` may still write to them. A compressed one needs its trailer."""
    try:
        if stream.closed or not stream.writable():
            return
    except (ValueError, AttributeError):
        return  # It was detached, or never opened.
    if type(stream).__module__ in COMPRESSORS:
        stream.close()
    else:
        stream.flush()


def watch_exit_handlers() -> None:
    """Notes the handlers that the function's own modules register. Nearly every library has some of its own."""
    register = atexit.register
    register(close_files)

    def noting(handler: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys._getframe(1).f_globals.get("__loader__"), SourceLoader):
            own_handlers.append(handler)
        return register(handler, *args, **kwargs)

    atexit.register = noting  # type: ignore[assignment]


def is_being_written(fd: int) -> bool:
    try:
        mode, flags = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL)
    except OSError:
        return False  # It was the descriptor with which the others were listed.
    return (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)) and flags & os.O_ACCMODE != os.O_RDONLY


def written_fds() -> Set[int]:
    return {fd for fd in map(int, os.listdir("/dev/fd")) if is_being_written(fd)}


def has_work_at_exit() -> bool:
    return bool(own_handlers or written_fds() - INHERITED_FDS)


INHERITED_FDS = written_fds()
