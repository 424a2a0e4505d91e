"""A session is what a pool shares with the views that `options` gives: the connection, the runs and their calls."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import json
import os
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Callable

from . import _logging
from ._call import Call
from ._connection import Connection, start_thread
from ._encoder import Blocked, Encoder, Input
from ._errors import BrokenPool, DroverError
from ._files import ValueFiles
from ._modules import build_code
from ._progress import Counts, ProgressBar
from ._run import Run, RunKey

# Arguments are pickled as they are at `submit`. Past this many bytes, it waits for earlier calls and spares the disk.
_MAX_WAITING_BYTES = 2**30


class Session:
    def __init__(self, connection: Connection, opened: dict[str, Any], name: str | None, progress: bool | None) -> None:
        self.connection = connection
        self.name = name
        self.slots: int = opened["slots"]
        self.files = ValueFiles(connection, opened["valuesFolder"])
        self.encoder = Encoder(self.files, is_named=name is not None)
        self.lock = threading.Lock()
        self.max_sent = sys.maxsize
        self.given_sites: dict[str, Any] | None = None
        """These are the options of the sites as the script gave them. A standing pool's are not known."""
        self.default_options: dict[str, Any] = {}
        self.submitted = self.sent = self.settled = self.failed = self.cancelled = self.file_bytes = 0
        self.broken: BrokenPool | None = None
        self.is_closing = self.is_paused = False
        self._code = build_code()
        self._setup: dict[str, Any] = {}
        self._progress = ProgressBar(progress)
        self._room_made = threading.Condition(self.lock)
        self._open_runs: dict[RunKey, Run] = {}
        self._runs: set[Run] = set()
        self._failure: DroverError | None = None
        self._is_closed = threading.Event()
        self._pid = os.getpid()
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._thread = start_thread("session", self._do_jobs)
        _sessions.add(self)

    def set_initializer(self, initializer: Callable[..., object] | None, args: tuple[Any, ...]) -> None:
        version = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
        setup = self.encoder.encode_setup(initializer, args)
        script = {"python": version, "argv": sys.argv, "logging": _logging.read_settings()}
        self._setup = {**script, "isStored": self.name is not None, **setup}

    def build_work(self, command: str | None, options: dict[str, Any]) -> dict[str, Any]:
        """Gives the part of a request that says what its tasks run."""
        if command is not None:
            return {"command": command, "options": {key: options[key] for key in options if key != "pythonEnv"}}
        python = {} if "pythonEnv" in options else {"python": sys.executable}
        return {"code": self._code, "options": {**python, **options, "setupArgs": json.dumps(self._setup)}}

    def check_open(self) -> None:
        if self.broken:
            raise BrokenPool(str(self.broken), self.broken.code)
        if self.is_closing:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if os.getpid() != self._pid:
            raise RuntimeError("a pool works only in the process that opened it")

    def add(self, call: Call, input: Input | Blocked, run_key: RunKey) -> None:
        with self.lock:
            self.check_open()
            run = self._open_runs.get(run_key) or self._open_run(run_key)
            self.submitted += 1
            self._progress.begin()
            if isinstance(input, Input):
                run.enqueue(call, input)
            else:
                call._run = run
                run.blocked.add(call)
        if not isinstance(input, Input):
            self._await_futures(call, run, input)
        elif self.file_bytes > _MAX_WAITING_BYTES and not threading.current_thread().name.startswith("drover-"):
            with self._room_made:
                self._room_made.wait_for(self._has_disk_room)

    def _has_disk_room(self) -> bool:
        return self.file_bytes <= _MAX_WAITING_BYTES or self.submitted - self.settled < 2 * self.slots

    @property
    def room(self) -> int:
        return max(0, self.max_sent - self.sent)

    def resize(self, slots: int, max_workers: int | None) -> None:
        """If the pool has more slots than `max_workers`, the calls beyond that number are held back here."""
        with self.lock:
            self.max_sent = max_workers if max_workers is not None and max_workers < slots else sys.maxsize
            self.slots = min(slots, self.max_sent)
            self._room_made.notify_all()
            for run in self._runs:
                run.wanted.notify_all()

    def _open_run(self, key: RunKey) -> Run:
        options = json.loads(key.options)
        if self.name is not None:
            suffix = "" if self._is_main(key) else "." + hashlib.sha256(json.dumps(key).encode()).hexdigest()[:8]
            options.update(name=self.name + suffix, update=True)
        request = {**self.build_work(key.command, options), "isCompact": not key.wants_records, "isExecutor": True}
        run = self._open_runs[key] = Run(self, key, request)
        self._runs.add(run)
        return run

    def _is_main(self, key: RunKey) -> bool:
        return key.command is None and json.loads(key.options) == self.default_options

    def retire(self, run: Run) -> None:
        """The run gets no more calls. The lock must be held."""
        if self._open_runs.get(run.key) is run:
            del self._open_runs[run.key]

    def _await_futures(self, call: Call, run: Run, blocked: Blocked) -> None:
        """The session's thread does the work, so that a failure passes down a long chain without deep recursion."""
        unfinished = set(blocked.futures)

        def take(future: Future[Any]) -> None:
            unfinished.discard(future)
            if future.cancelled():
                return run.withdraw([call])
            error, input = future.exception(), None
            if call not in run.blocked or (error is None and unfinished):
                return None
            try:
                input = blocked.finish() if error is None else None
            except Exception as unsendable:
                error = unsendable
            with self.lock:
                if call not in run.blocked:
                    return None
                run.blocked.remove(call)
                if input is not None:
                    return run.enqueue(call, input)
                self.settled += 1
            self.note_settled()
            return call._finish(error=error)

        for future in list(unfinished):
            future.add_done_callback(lambda done: self.do_later(functools.partial(take, done)))

    def withdraw(self, calls: Iterable[Call], kill: bool = False) -> None:
        by_run: dict[Run | None, list[Call]] = {}
        for call in calls:
            by_run.setdefault(call._run, []).append(call)
        for run, own in by_run.items():
            if run is not None:
                run.withdraw(own, kill)

    def note_settled(self) -> None:
        with self.lock:
            self._room_made.notify_all()
            for run in self._runs if self.max_sent < sys.maxsize else ():
                run.wanted.notify_all()
        if self.settled == self.submitted:
            self.show_progress(None)
        if self.is_closing:
            self.do_later(self._advance_closing)

    def note_broken(self, run: Run, error: BrokenPool) -> None:
        """A setup that fails with the pool's own options would fail for every later call."""
        if self._is_main(run.key):
            self.broken = error

    def note_failure(self, error: DroverError) -> None:
        if error.code in ("OUTPUT", "STORE"):
            self._failure = self._failure or error

    def note_closed(self, run: Run) -> None:
        with self.lock:
            self._runs.discard(run)
        self.do_later(self._advance_closing)

    def show_progress(self, waiting_for: str | None) -> None:
        self._progress.show(Counts(self.submitted, self.settled, self.failed, self.cancelled), waiting_for)

    def clear_progress(self) -> None:
        self._progress.clear()

    def begin_closing(self) -> None:
        """The session closes once its calls have ended. This takes no lock, since the garbage collector may call it."""
        self.is_closing = True
        self.do_later(self._end_pause)
        self.do_later(self._advance_closing)

    def _end_pause(self) -> None:
        """Nobody can resume a pool that is shut down, so its calls would be waited for without end."""
        if self.is_paused:
            self.is_paused = False
            with contextlib.suppress(DroverError):
                self.connection.call("pool.resume")

    def cancel_waiting(self) -> None:
        """The oldest calls are spared if there are slots for them, since they are as good as started."""
        with self.lock:
            calls = [call for run in self._runs for call in run.list_calls()]
            blocked = {call for run in self._runs for call in run.blocked}
        waiting = [call for call in calls if call not in blocked and call._run and not call._has_started]
        with contextlib.suppress(DroverError):
            slots = min(self.slots, sum(worker["slots"] for worker in self.connection.call("pool.workers")))
            spared = 0 if self.is_paused else max(0, slots - sum(call._has_started for call in calls))
            waiting = waiting[spared:]
        self.withdraw([*blocked, *waiting])

    def abort(self) -> None:
        """Closes at once. A named run is left as a crash would leave it, so its listing loses no earlier call."""
        self.is_closing = True
        with self.lock:
            runs = list(self._runs)
        for run in runs:
            run.fail(BrokenPool("the pool was closed before the call had ended", "CLOSED"))
        self.do_later(self._close)

    def wait_until_closed(self) -> None:
        """A callback that waited here would wait for its own thread."""
        if os.getpid() != self._pid or threading.current_thread().name.startswith("drover-"):
            return
        try:
            self._is_closed.wait()
        except KeyboardInterrupt:
            self.abort()
            raise
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def do_later(self, job: Callable[[], None]) -> None:
        """Has the session's own thread do the job. This takes no lock."""
        self._jobs.put(job)

    def _do_jobs(self) -> None:
        while not self._is_closed.is_set():
            self._jobs.get()()

    def _advance_closing(self) -> None:
        with self.lock:
            if not self.is_closing:
                return
            for run in self._runs:
                if not run.blocked:
                    run.end_input()
            if self._runs:
                return
        self._close()

    def _close(self) -> None:
        try:
            self.connection.call("pool.close")
        except DroverError as error:
            self.note_failure(error)
        finally:
            self.connection.close()
            _sessions.discard(self)
            self._is_closed.set()


_sessions: set[Session] = set()


@atexit.register
def _close_sessions() -> None:
    """A script's exit waits for its calls, as with ProcessPoolExecutor. Ctrl-C and a kernel's shutdown do not."""
    is_abrupt = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) or "ipykernel" in sys.modules
    sessions = [session for session in list(_sessions) if session._pid == os.getpid()]
    for session in sessions:
        session.abort() if is_abrupt else session.begin_closing()
    for session in sessions:
        with contextlib.suppress(KeyboardInterrupt):
            session.wait_until_closed()
