"""`Pool` is the Executor. docs/python.md describes it for users."""

from __future__ import annotations

import contextvars
import copy
import json
import weakref
from collections.abc import Generator, Iterable
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from . import _settings
from ._call import CallFuture, MapCall
from ._connection import Connection, write_stderr
from ._encoder import Blocked, Input
from ._files import Handle
from ._iteration import C, Submit, map_in_order, reduce_in_pairs, stream_records
from ._options import PER_TASK
from ._pickling import load_value
from ._records import BroadcastAnswer, Record, Worker, build_record, build_worker
from ._run import RunKey
from ._session import Session
from ._shell import Shell, build_input, describe_shape, encode_input

if TYPE_CHECKING:
    import builtins
    import os

    from typing_extensions import Unpack

    from ._options import SiteOptions, TaskOptions

    class PoolOptions(SiteOptions, TaskOptions, total=False):
        pass


T = TypeVar("T")


class Pool(Executor):
    """An Executor whose calls run on local cores, SSH hosts or a cluster.

    `max_workers` is the number of calls at once. With `name`, results are stored, and a later run of the script gets
    them back. The other options say where the workers are, and give defaults for those of `options`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        name: str | None = None,
        progress: bool | None = None,
        **options: Unpack[PoolOptions],
    ) -> None:
        """`mp_context` is accepted for the sake of ProcessPoolExecutor's callers, and has no effect."""
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        _settings.check_names(options, _settings.SITE_NAMES | _settings.TASK_NAMES)
        sites = _settings.convert({key: value for key, value in options.items() if key not in _settings.TASK_NAMES})
        defaults = {key: value for key, value in options.items() if key in _settings.TASK_NAMES}
        sized = sites if max_workers is None else _settings.size_sites(sites, int(max_workers))
        self._open("pool.open", {"sites": sized}, initializer, initargs, name, progress, defaults)
        self._session.given_sites = sites
        self._session.resize(self._session.slots, max_workers and int(max_workers))

    def _open(
        self,
        method: str,
        params: dict[str, Any],
        initializer: Callable[..., object] | None,
        initargs: tuple[Any, ...],
        name: str | None,
        progress: bool | None,
        defaults: dict[str, Any],
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        on_end = defaults.pop("on_end", None)
        if on_end is not None:
            if not isinstance(on_end, str):
                raise TypeError("on_end must be a shell command")
            params = {**params, "onEnd": _settings.convert({"command": on_end, "name": name})}
        self._computed = {key: value for key, value in defaults.items() if key in PER_TASK and callable(value)}
        affinity = defaults.pop("affinity", None)
        self._task_options = {} if affinity is None or callable(affinity) else {"affinity": str(affinity)}
        self._run_options = _settings.convert({key: defaults[key] for key in defaults.keys() - self._computed.keys()})
        self._run_keys: dict[bool, RunKey] = {}
        self._checked: builtins.set[str] = set()
        connection = Connection()
        try:
            connection.call("run.check", options={**self._run_options, "name": name})
            self._session = session = Session(connection, connection.call(method, **params), name, progress)
        except BaseException:
            connection.close()
            raise
        # A view keeps the pool that it came from alive, and the last one to go lets the session close.
        self._origin: Pool | None = None
        finalizer: Any = weakref.finalize(self, session.begin_closing)
        finalizer.atexit = False
        session.default_options = self._run_options
        try:
            session.set_initializer(initializer, tuple(initargs))
        except BaseException:
            self.shutdown()
            raise

    @property
    def _max_workers(self) -> int:
        """Dask and others read this attribute of the standard executors."""
        return self._session.slots

    @property
    def _broken(self) -> bool:
        return self._session.broken is not None

    def options(self, **options: Unpack[TaskOptions]) -> Pool:
        """Gives the same pool, with these options for the calls that are made through it."""
        _settings.check_names(options, _settings.TASK_NAMES)
        if "on_end" in options:
            raise TypeError("on_end runs when the pool is shut down, so only Pool() and connect() take it")
        computed = {key: value for key, value in options.items() if key in PER_TASK and callable(value)}
        fixed = {key: value for key, value in options.items() if key not in computed}
        view = copy.copy(self)
        view._origin, view._run_keys = self._origin or self, {}
        view._computed = {**{key: self._computed[key] for key in self._computed.keys() - options.keys()}, **computed}
        view._task_options = {
            **self._task_options,
            **self._convert_own({key: fixed[key] for key in fixed.keys() & PER_TASK}),
        }
        shared = _settings.convert({key: fixed[key] for key in fixed.keys() - PER_TASK})
        view._run_options = dict(sorted({**self._run_options, **self._check(shared)}.items()))
        return view

    def _convert_own(self, options: dict[str, Any]) -> dict[str, Any]:
        affinity = options.pop("affinity", None)
        return {**self._check(_settings.convert(options)), **({} if affinity is None else {"affinity": str(affinity)})}

    def _check(self, options: dict[str, Any]) -> dict[str, Any]:
        text = json.dumps(options)
        if options and text not in self._checked:
            self._session.check_open()
            self._session.connection.call("run.check", options=options)
            self._checked.add(text)
        return options

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Starts `fn(*args, **kwargs)`. A future among the arguments is waited for, and replaced by its result."""
        return self._prepare(fn, CallFuture)(args, kwargs)

    def _prepare(self, fn: Callable[..., Any], kind: type[C], wants_records: bool = False) -> Submit[C]:
        """Gives a function that submits calls of `fn` as it is now. What cannot be sent fails its own call."""
        session, context = self._session, contextvars.copy_context()
        session.check_open()
        wants_records = wants_records or session.name is not None
        if wants_records not in self._run_keys:
            self._run_keys[wants_records] = RunKey(json.dumps(self._run_options), wants_records)
        function_key, function = self._run_keys[wants_records], None

        def submit(args: tuple[Any, ...], kwargs: dict[str, Any]) -> C:
            nonlocal function
            call = kind(self._compute_options(args, kwargs) if self._computed else self._task_options, context)
            try:
                if type(fn) is Shell:
                    input, key = self._encode_command(fn, args, kwargs)
                else:
                    function = function or session.encoder.encode_function(fn)
                    input, key = session.encoder.encode_call(function, args, kwargs), function_key
            except Exception as error:
                call._finish(error=error)
            else:
                session.add(call, input, key)
            return call

        return submit

    def _compute_options(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        computed = {key: compute(*args, **kwargs) for key, compute in self._computed.items()}
        return {**self._task_options, **self._convert_own(computed)}

    def _encode_command(
        self, shell: Shell, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Input | Blocked, RunKey]:
        value = build_input(args, kwargs)
        # A placeholder in a comment keeps the input from being appended.
        command = shell.command if args or kwargs else f"{shell.command}\n# {{}}"
        key = RunKey(json.dumps(self._run_options), True, command, describe_shape(value))
        unfinished: list[Future[Any]] = []
        text = encode_input(value if args or kwargs else "", unfinished)
        if unfinished:
            return Blocked(unfinished, lambda: Input(encode_input(value, []), None)), key
        return Input(text, None), key

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Generator[T, None, None]:
        """Submits a call for each input, and yields the results in order. `chunksize` has no effect."""
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be >= 1.")
        submit = self._prepare(fn, MapCall)
        return map_in_order(self._session, (submit(args, {}) for args in zip(*iterables)), timeout, buffersize)

    def stream(self, fn: Callable[..., Any], inputs: Iterable[Any]) -> Generator[Record, None, None]:
        """Yields a record for each input as its call ends, failures too. Leaving the loop cancels the rest.

        Inputs are read about a second of work ahead of the records that have been taken.
        """
        return stream_records(self._session, self._prepare(fn, CallFuture, wants_records=True), iter(inputs))

    def reduce(self, fn: Callable[..., T], combine: Callable[[T, T], T], inputs: Iterable[Any]) -> T:
        """Calls `fn` on each input, and combines neighbouring results in pairs on the workers until one is left.

        The pairs depend only on the number of inputs, so a sum of floats comes out the same each time. An option
        that is a function of a call's arguments holds for the calls of `fn` alone.
        """
        for_pairs = copy.copy(self)
        for_pairs._computed = {}
        submit, submit_pair = self._prepare(fn, CallFuture), for_pairs._prepare(combine, CallFuture)
        result: T = reduce_in_pairs(self._session, submit, submit_pair, inputs)
        return result

    def put(self, value: T) -> Handle[T]:
        """Gives a handle to the value as it is now. Each worker is sent it once, and each runner loads it once."""
        self._session.check_open()
        return self._session.encoder.put(value)

    def broadcast(
        self, fn: Callable[..., Any], /, *args: Any, scope: str = "worker", timeout: float | None = None
    ) -> list[BroadcastAnswer]:
        """Calls `fn(*args)` once on each worker that is present. With `scope="runner"`, it is once in each slot."""
        session = self._session
        session.check_open()
        options = {key: value for key, value in self._run_options.items() if key in _BROADCAST_OPTIONS}
        options.update(_settings.convert({"timeout": timeout}))
        if isinstance(fn, Shell):
            if args:
                raise TypeError("a command that is broadcast takes no arguments")
            work = session.build_work(fn.command, options)
        else:
            encoded = session.encoder.encode_call(session.encoder.encode_function(fn), args, {})
            input = encoded if isinstance(encoded, Input) else encoded.finish()
            work = {**session.build_work(None, options), "input": input.text}
        session.files.flush()
        return [self._read_answer(fields) for fields in session.connection.call("pool.broadcast", scope=scope, **work)]

    def _read_answer(self, fields: dict[str, Any]) -> BroadcastAnswer:
        answer = BroadcastAnswer(fields["worker"], fields["slot"], error=fields["error"])
        if answer.error is not None:
            answer.exception = build_record({**fields, "state": "failed"}, None).exception
        elif fields["result"] is None:
            answer.result = fields.pop("stdout")
        else:
            answer.result = load_value(json.loads(fields["result"]), self._session.files.open_once)
        write_stderr(fields.get("stdout", "") + fields["stderr"])
        return answer

    def workers(self) -> list[Worker]:
        """Lists the workers that are present."""
        self._session.check_open()
        return [build_worker(fields) for fields in self._session.connection.call("pool.workers")]

    def drain(self, worker: Worker | str) -> None:
        """Returns when the worker has finished its calls and gone. Another takes its place as needed."""
        self._session.check_open()
        self._session.connection.call("pool.drain", worker=worker if isinstance(worker, str) else worker.id)

    def set(self, max_workers: int | None = None, **options: Unpack[SiteOptions]) -> None:
        """Changes the pool's size or its sites. No running call is stopped for that."""
        session = self._session
        session.check_open()
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        for name in sorted(options.keys() & _settings.TASK_NAMES):
            raise TypeError(f"{name} is an option of calls, which pool.options() takes")
        _settings.check_names(options, _settings.SITE_NAMES)
        given = sites = _settings.convert(options)
        if max_workers is not None:
            if session.given_sites is None:
                raise TypeError("a standing pool is sized by workers and slots, and not by max_workers")
            sites = _settings.resize_sites(session.given_sites, given, int(max_workers))
        slots = session.connection.call("pool.set", sites=sites)["slots"]
        if session.given_sites is not None:
            session.given_sites.update(given)
        if sites.keys() & {"on", "workers", "slots", "nodes"}:
            session.resize(slots, max_workers and int(max_workers))

    def pause(self) -> None:
        """Lets the running calls finish, and starts no more until `resume` or `shutdown`."""
        self._session.check_open()
        self._session.connection.call("pool.pause")
        self._session.is_paused = True

    def resume(self) -> None:
        """Lets a paused pool go on."""
        self._session.check_open()
        self._session.connection.call("pool.resume")
        self._session.is_paused = False

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and ends the workers once the calls that it has are over."""
        self._session.is_closing = True
        if cancel_futures:
            self._session.cancel_waiting()
        self._session.begin_closing()
        if wait:
            self._session.wait_until_closed()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Ctrl-C does not wait for the calls."""
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self._session.abort()
        self.shutdown()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a pool cannot be sent to its workers")

    def __copy__(self) -> Pool:
        view = object.__new__(type(self))
        vars(view).update(vars(self), _origin=self._origin or self)
        return view


_BROADCAST_OPTIONS = ("python", "pythonEnv", "env", "workdir", "cacheSize", "container", "execIn")


def connect(
    name_or_file: str | os.PathLike[str],
    *,
    initializer: Callable[..., object] | None = None,
    initargs: tuple[Any, ...] = (),
    name: str | None = None,
    progress: bool | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Unpack[TaskOptions],
) -> Pool:
    """Gives a Pool on a standing pool, which goes on running after `shutdown`."""
    _settings.check_names(options, _settings.TASK_NAMES)
    pool = object.__new__(Pool)
    params = _settings.convert({"pool": name_or_file, "config": config})
    pool._open("pool.connect", params, initializer, initargs, name, progress, dict(options))
    return pool
