"""Importing this module registers the joblib backend "drover", by which scikit-learn runs on a pool.

docs/python-libraries.md describes it for users.
"""

from __future__ import annotations

import collections
import os
import threading
import weakref
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Callable

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, FallbackToBackend, ParallelBackendBase

from ._batches import SharedArrays, run_batch
from ._call_pickler import extra_reducer
from ._connection import start_thread
from ._pool import Pool

_Callback = Callable[["Future[Any]"], None]


class DroverBackend(ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's work on `pool`. Without one, it opens a pool from `options`, which lasts as long as it is used."""

    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    default_n_jobs = -1

    def __init__(self, pool: Pool | None = None, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._pool = pool.options(**options) if pool else Pool(**options) if options else None
        self._is_sized_by_jobs = self._pool is None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """joblib makes the calls of one job in this process, so even a pool of one slot counts as two."""
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None or n_jobs == -1:
            return max(self._open_pool()._max_workers, 2)
        return n_jobs if n_jobs > 0 else max(self._open_pool()._max_workers + 1 + n_jobs, 1)

    def _open_pool(self) -> Pool:
        self._pool = self._pool or Pool()
        return self._pool

    def configure(self, n_jobs: int = -1, parallel: Any = None, **settings: Any) -> int:
        """Several `Parallel` objects may use this backend at once, so each is handed one of its own."""
        count = self.effective_n_jobs(n_jobs)
        if count == 1:
            return 1
        if self._is_sized_by_jobs and n_jobs > (self._pool._max_workers if self._pool else 0):
            self._pool = Pool(n_jobs)
        raise FallbackToBackend(_ParallelBackend(self._limit_threads(self._open_pool()), count, self.nesting_level))

    def apply_async(self, func: object, callback: object = None) -> None:
        """joblib before 1.5 demands this method. Only the backends that `configure` hands out are given work."""
        raise NotImplementedError

    def _limit_threads(self, pool: Pool) -> Pool:
        """Each slot's numerical libraries would otherwise start a thread for every CPU of the node."""
        layers = [pool._run_options, pool._task_options]
        threads = self.inner_max_num_threads
        if "env" in pool._computed or (threads is None and any("cpus" in layer for layer in [*layers, pool._computed])):
            return pool
        limits = [f"{name}={threads or os.environ.get(name, 1)}" for name in self.MAX_NUM_THREADS_VARS]
        given = [setting for layer in layers for setting in _list_settings(layer.get("env", []))]
        return pool.options(env=[*given, *limits] if threads else [*limits, *given])


def _list_settings(env: Any) -> list[str]:
    if isinstance(env, dict):
        return [name if value is None else f"{name}={value}" for name, value in env.items()]
    return [env] if isinstance(env, str) else list(env)


class _ParallelBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Serves one `Parallel`. joblib submits batches ahead of time, and only `n_jobs` of them may run at once."""

    supports_retrieve_callback = True

    def __init__(self, pool: Pool, n_jobs: int, nesting_level: int) -> None:
        super().__init__(nesting_level=nesting_level)
        self._pool = pool
        self._n_jobs = n_jobs
        self._sharing: tuple[int | None, str | None] = (None, None)
        self._dispatch: _Dispatch | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return self._n_jobs

    def configure(self, n_jobs: int = -1, parallel: Any = None, **settings: Any) -> int:
        # With a cycle, a pool that the backend has opened would stay until the garbage collector came by.
        self.parallel = weakref.proxy(parallel)
        self._sharing = (settings.get("max_nbytes"), settings.get("mmap_mode"))
        return self._n_jobs

    def compute_batch_size(self) -> int:
        """A named pool recognizes a batch by its content, which must then not depend on timing."""
        return 1 if self._pool._session.name else int(super().compute_batch_size())

    def start_call(self) -> None:
        self._dispatch = _Dispatch(self._pool, self._n_jobs, SharedArrays(self._pool.put, *self._sharing))

    def submit(self, func: Callable[[], list[Any]], callback: _Callback) -> None:
        dispatch = self._dispatch
        if dispatch:
            dispatch.add(func, callback)

    # This is the method's name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.stop_call()

    def stop_call(self) -> None:
        dispatch, self._dispatch = self._dispatch, None
        if dispatch:
            dispatch.close()

    def terminate(self) -> None:
        self.reset_batch_stats()


class _Dispatch:
    """Submits the batches of one call of a `Parallel`.

    joblib's callback waits for a lock, reads the user's inputs and submits the next batch. Any of these may wait for
    the pool's results, so the callback runs on a thread of its own.
    """

    def __init__(self, pool: Pool, n_jobs: int, arrays: SharedArrays) -> None:
        self._pool = pool
        self._arrays = arrays
        # If the pool is no wider than that, it holds batches back by itself, and has the next at hand for an idle slot.
        self._most = n_jobs if n_jobs < pool._max_workers else float("inf")
        self._lock = threading.Lock()
        self._held: collections.deque[tuple[Any, _Callback]] = collections.deque()
        self._futures: set[Any] = set()
        self._count = 0
        self._is_closed = False
        self._ended: SimpleQueue[tuple[Future[Any], _Callback] | None] = SimpleQueue()
        start_thread("joblib", self._take_ended)

    def add(self, batch: Any, callback: _Callback) -> None:
        self._held.append((batch, callback))
        self._advance()

    def close(self) -> None:
        """Kills any batches that are running, as loky does. The pool's other calls go on."""
        with self._lock:
            self._is_closed = True
            futures = list(self._futures)
        self._ended.put(None)
        self._pool._session.withdraw(futures, kill=True)

    def _advance(self) -> None:
        with self._lock:
            if self._is_closed or not self._held or self._count >= self._most:
                return
            self._count += 1
            batch, callback = self._held.popleft()
        future = self._submit(batch)
        with self._lock:
            self._futures.add(future)
        future.add_done_callback(lambda done: self._ended.put((done, callback)))
        if self._is_closed:
            self.close()

    def _submit(self, batch: Any) -> Future[Any]:
        """An error goes into the future, since on the callback's thread nobody would see it."""
        token = extra_reducer.set(self._arrays.reduce)
        try:
            return self._pool.submit(run_batch, batch)
        except Exception as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed
        finally:
            extra_reducer.reset(token)

    def _take_ended(self) -> None:
        for future, callback in iter(self._ended.get, None):
            self._end(future, callback)

    def _end(self, future: Future[Any], callback: _Callback) -> None:
        has_failed = future.cancelled() or future.exception() is not None
        with self._lock:
            self._futures.discard(future)
            self._count -= 1
        if not has_failed:
            self._advance()
        callback(future)


register_parallel_backend("drover", DroverBackend)
