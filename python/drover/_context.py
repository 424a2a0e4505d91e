"""A call learns from its context where it runs, and uses it for the runner's cache and for checkpoints."""

from __future__ import annotations

import pickle
from typing import Any, Callable, Protocol, TypeVar

T = TypeVar("T")


class Cache(Protocol):
    """The cache is a mapping that drops what was used longest ago when it is over its size."""

    def __contains__(self, key: Any) -> bool: ...
    def __getitem__(self, key: Any) -> Any: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def __delitem__(self, key: Any) -> None: ...
    def __len__(self) -> int: ...
    def get(self, key: Any, default: Any = None) -> Any: ...
    def clear(self) -> None: ...
    def remember(self, key: Any, compute: Callable[[], T]) -> T: ...


class Signal(Protocol):
    """The signal fires before the walltime, and when the call is cancelled or has timed out."""

    aborted: bool
    reason: str | None

    def wait(self, timeout: float | None = None) -> bool: ...


class Context:
    def __init__(self, of_runner: Any, dump: Callable[[Any], bytes]) -> None:
        self.cache: Cache = of_runner.cache
        self.signal: Signal = of_runner.signal
        self.worker: str = of_runner.worker
        self.slot: int = of_runner.slot
        self.run: str = of_runner.run
        self.task: int = of_runner.task
        self.attempt: int = of_runner.attempt
        self.resumed: Any = None if of_runner.resumed is None else pickle.loads(of_runner.resumed)
        """This is the last checkpoint of an earlier attempt, or None."""
        self._of_runner = of_runner
        self._dump = dump

    def checkpoint(self, value: Any) -> None:
        """Returns once the value is stored. Any later attempt of this call finds it in `resumed`."""
        self._of_runner.checkpoint(self._dump(value))

    def suspend(self, value: Any) -> Any:
        """A call that returns this goes on in a new attempt, which finds the value in `resumed`."""
        return self._of_runner.suspend(self._dump(value))


def _refuse() -> Context:
    raise RuntimeError("drover.context() works only inside a call that a pool is making")


# A runner replaces this function.
find_current: Callable[[], Context] = _refuse


def context() -> Context:
    """Gives the context of the call that is running."""
    return find_current()
