"""A call is one function with its arguments, from `submit` or `map` until its outcome."""

from __future__ import annotations

import contextvars
import threading
from concurrent.futures import CancelledError, Future, InvalidStateError, TimeoutError
from concurrent.futures._base import PENDING
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._encoder import Input
    from ._run import Run


class Call:
    """This is what a run knows of a call. Its members are private, since a user holds it as a future."""

    # Most calls never set some of these, so their defaults are the class's.
    _input: Input | None = None
    _run: Run | None = None
    _index: int | None = None
    _fields: dict[str, Any] | None = None
    """This is the protocol's record, if the call's run gives records."""
    _has_started = False
    _is_withdrawing = False

    def __init__(self, options: dict[str, Any], context: contextvars.Context) -> None:
        self._options = options
        # A notebook finds in this context the cell that gets the call's prints.
        self._context = context

    def _mark_started(self) -> None:
        self._has_started = True

    def _mark_cancelled(self) -> None:
        self._finish(error=CancelledError())

    def _finish(self, result: Any = None, error: BaseException | None = None) -> None:
        raise NotImplementedError


class CallFuture(Call, Future[Any]):
    """The future is pending until a worker reports its start, so `cancel` asks Drover whether it has started."""

    def __init__(self, options: dict[str, Any], context: contextvars.Context) -> None:
        Future.__init__(self)
        self._options, self._context = options, context

    def cancel(self) -> bool:
        run = self._run
        if run is not None and not self._has_started:
            run.withdraw([self])
        return self.cancelled()

    def _mark_started(self) -> None:
        with self._condition:
            if not (self._has_started or self.done()):
                self._has_started = self.set_running_or_notify_cancel()

    def _mark_cancelled(self) -> None:
        """Both the thread that asked and the one that takes results may come here, and the first tells the waiters."""
        with self._condition:
            run, self._run = self._run, None
            # Drover can stop a call that is running, but the standard class cancels only one that is pending.
            if self.running():
                self._state = PENDING
            self._has_started = True
        if Future.cancel(self) and run is not None:
            self.set_running_or_notify_cancel()

    def _finish(self, result: Any = None, error: BaseException | None = None) -> None:
        self._run = None
        try:
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)
        except InvalidStateError:
            pass  # It has been cancelled, or the script has given it a result.


class MapCall(Call):
    """Only `map` waits for this call, so it does without a future, which takes longer to make than a short call."""

    _outcome: tuple[Any, BaseException | None] | None = None
    _waiter: threading.Event | None = None

    def _finish(self, result: Any = None, error: BaseException | None = None) -> None:
        self._run, self._outcome = None, (result, error)
        if self._waiter is not None:
            self._waiter.set()

    def result(self, timeout: float | None) -> Any:
        if self._outcome is None:
            self._waiter = threading.Event()
        # The outcome may have come before the waiter was there to be told.
        if self._outcome is None and self._waiter is not None:
            self._waiter.wait(timeout)
        if self._outcome is None:
            raise TimeoutError
        result, error = self._outcome
        if error is not None:
            raise error
        return result
