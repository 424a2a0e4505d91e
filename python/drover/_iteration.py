"""These are the loops behind `map`, `stream` and `reduce`, which submit many calls and wait for them."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import time
from collections.abc import Generator, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, Callable, TypeVar

from ._call import Call, CallFuture, MapCall
from ._records import Record, build_record
from ._session import Session

C = TypeVar("C", bound=Call)
Submit = Callable[["tuple[Any, ...]", "dict[str, Any]"], C]
_MAX_AHEAD = 32768
_RESIZE_POLL_SECONDS = 0.5


@contextlib.contextmanager
def withdrawing(session: Session, calls: Iterable[Call], kill: bool = False) -> Iterator[None]:
    """Cancels the calls if the block is left early. After Ctrl-C, nobody wants the running ones either."""
    try:
        yield
    except GeneratorExit:
        # The garbage collector closes a generator on any thread, which may hold a lock or be the one that reads.
        session.do_later(functools.partial(session.withdraw, list(calls), kill))
        raise
    except BaseException as error:
        session.withdraw(list(calls), kill or isinstance(error, KeyboardInterrupt))
        raise


def map_in_order(
    session: Session, unsent: Iterator[MapCall], timeout: float | None, buffersize: int | None
) -> Generator[Any, None, None]:
    """Submits the calls at once, or the first `buffersize` of them, whether or not the results are ever taken."""
    due_at = None if timeout is None else time.monotonic() + timeout
    calls: collections.deque[MapCall] = collections.deque()
    with withdrawing(session, calls):
        calls.extend(itertools.islice(unsent, buffersize))

    def take_results() -> Generator[Any, None, None]:
        with withdrawing(session, calls):
            while calls:
                if buffersize and not session.is_closing:
                    calls.extend(itertools.islice(unsent, 1))
                results = [calls[0].result(None if due_at is None else due_at - time.monotonic())]
                calls.popleft()
                # The generator keeps no reference to a result that it has given.
                yield results.pop()

    return take_results()


class _Window:
    """The window holds the open calls: two for each slot, and as many more as were taken in the last second."""

    def __init__(self, session: Session) -> None:
        self.calls: dict[CallFuture, Any] = {}
        self._session = session
        self._ended: SimpleQueue[Any] = SimpleQueue()
        self._taken_at: collections.deque[float] = collections.deque(maxlen=_MAX_AHEAD)

    @property
    def _least(self) -> int:
        return 2 * self._session.slots

    @property
    def size(self) -> int:
        return self._least + len(self._taken_at)

    @property
    def should_take(self) -> bool:
        """A slow source of inputs must not hold back a record for longer than it takes to keep the slots busy."""
        return len(self.calls) >= (self.size if self._ended.empty() else self._least)

    def add(self, call: CallFuture, input: Any = None) -> CallFuture:
        self.calls[call] = input
        call.add_done_callback(self._ended.put)
        return call

    def take_while(self, is_full: Callable[[], object]) -> Iterator[tuple[CallFuture, Any]]:
        """Yields calls as they end. The wait is cut short now and then, since a pool that grows needs more calls."""
        while is_full():
            try:
                ended = [self._take(self._ended.get(timeout=_RESIZE_POLL_SECONDS))]
            except Empty:
                continue
            yield ended.pop()

    def _take(self, call: CallFuture) -> tuple[CallFuture, Any]:
        now = time.monotonic()
        self._taken_at.append(now)
        while self._taken_at[0] < now - 1:
            self._taken_at.popleft()
        return call, self.calls.pop(call)


def stream_records(
    session: Session, submit: Submit[CallFuture], inputs: Iterator[Any]
) -> Generator[Record, None, None]:
    window = _Window(session)
    with withdrawing(session, window.calls, kill=True):
        for input in inputs:
            window.add(submit((input,), {}), input)
            yield from itertools.starmap(_read_record, window.take_while(lambda: window.should_take))
        yield from itertools.starmap(_read_record, window.take_while(lambda: window.calls))


def _read_record(call: CallFuture, input: Any) -> Record:
    if call.cancelled():
        return Record(input, "cancelled")
    error = call.exception()
    if call._fields is None:
        return Record(input, "failed", error=f"{type(error).__name__}: {error}", exception=error)
    # A command's future gives a record, which is not its result.
    result = None if error or call._fields["result"] is None else call.result()
    record = build_record({**call._fields, "state": "done"}, input, result)
    if error:
        record.state, record.exception = "failed", error
        record.error = record.error or f"{type(error).__name__}: {error}"
    return record


def reduce_in_pairs(
    session: Session, submit: Submit[CallFuture], submit_pair: Submit[CallFuture], inputs: Iterable[Any]
) -> Any:
    window = _Window(session)
    # Each entry stands for a stretch of the inputs whose length is a power of two.
    stack: list[tuple[int, CallFuture]] = []
    with withdrawing(session, window.calls, kill=True):
        for input in inputs:
            length, call = 1, window.add(submit((input,), {}))
            while stack and stack[-1][0] == length:
                length, call = 2 * length, window.add(submit_pair((stack.pop()[1], call), {}))
            stack.append((length, call))
            # Many of the open calls are pairs that wait for others.
            for ended, _ in window.take_while(lambda: len(window.calls) > 3 * window.size + len(stack)):
                ended.result()
        if not stack:
            raise TypeError("reduce() has no inputs")
        last = stack.pop()[1]
        while stack:
            last = window.add(submit_pair((stack.pop()[1], last), {}))
        for ended, _ in window.take_while(lambda: window.calls):
            ended.result()
    return last.result()
