"""What a runner has left to do when it exits."""

import atexit
import fcntl
import gc
import io
import os
import stat
import sys
import traceback
from typing import Any, Callable, List, Set

from drover_modules import SourceLoader

COMPRESSORS = ("gzip", "bz2", "lzma")


class Handler:
    """An exit handler that notes its failure. Python would only print that, and then exit with 0."""

    has_failed = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __eq__(self, other: object) -> bool:
        """`atexit.unregister` finds a handler by equality."""
        return self.function == other

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        try:
            self.function(*args, **kwargs)
        except SystemExit as request:
            Handler.has_failed |= bool(request.code)
        except BaseException as error:
            Handler.has_failed = True
            traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)


own_handlers: List[Handler] = []
plain_files: List[Any] = []


def open_streams() -> List[Any]:
    if written_fds() <= INHERITED_FDS:
        return []
    return [value for value in gc.get_objects() if issubclass(type(value), io.IOBase)]


def is_plain_file(stream: Any) -> bool:
    try:
        buffer = stream.buffer if type(stream) is io.TextIOWrapper else stream
        is_plain = type(buffer) in (io.BufferedWriter, io.BufferedRandom) and type(buffer.raw) is io.FileIO
        return is_plain and stat.S_ISREG(os.fstat(buffer.fileno()).st_mode)
    except (ValueError, AttributeError, OSError):
        return False  # It was closed or detached.


def find_plain_files() -> None:
    """Looks for the files that are kept open between calls. The search is too slow to do for every call."""
    plain_files[:] = filter(is_plain_file, open_streams())


def flush_plain_files() -> None:
    """What a finished call wrote must outlast a later call that crashes the runner or has it killed."""
    for stream in plain_files:
        try:
            stream.flush()
        except ValueError:
            pass  # It has been closed since.


def close_files() -> None:
    """Runs after all other exit handlers. Python's collector may close a file before a buffer that writes to it."""
    streams = open_streams()
    # Text goes into a compressed file, and that into a plain one.
    streams.sort(key=lambda stream: (not isinstance(stream, io.TextIOBase), type(stream).__module__ not in COMPRESSORS))
    for stream in streams:
        Handler(finish)(stream)
    plain_files.clear()
    if Handler.has_failed:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def finish(stream: Any) -> None:
    """Plain files are only flushed, since a `__del__` may still write to them. A compressed one needs its trailer."""
    try:
        if stream.closed or not stream.writable():
            return
    except (ValueError, AttributeError):
        return  # It was detached, or never opened.
    try:
        if type(stream).__module__ in COMPRESSORS:
            stream.close()
        else:
            stream.flush()
    except (ValueError, BrokenPipeError):
        pass  # The file or the process behind it was closed on purpose.


def watch_exit_handlers() -> None:
    """Notes the handlers that the function's own modules register. Nearly every library has some of its own."""
    register = atexit.register
    register(close_files)

    def noting(handler: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not isinstance(sys._getframe(1).f_globals.get("__loader__"), SourceLoader):
            return register(handler, *args, **kwargs)
        own_handlers.append(Handler(handler))
        register(own_handlers[-1], *args, **kwargs)
        return handler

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
