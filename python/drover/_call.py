"""A call is the future that `submit` returns."""

from __future__ import annotations

import contextlib
import contextvars
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._encoder import Input
    from ._run import Run


class Call(Future[Any]):
    """The call is pending until a worker reports its start. Until then, `cancel` asks Drover whether it has started."""

    # Most calls never set these, so they are the class's.
    _input: Input | None = None
    _run: Run | None = None
    _index: int | None = None
    _fields: dict[str, Any] | None = None
    """This is the protocol's record, if the call's run gives records."""
    _is_withdrawing = False

    def __init__(self, options: dict[str, Any], context: contextvars.Context) -> None:
        super().__init__()
        self._options = options
        # A notebook finds in this context the cell that gets the call's prints.
        self._context = context

    def cancel(self) -> bool:
        run = self._run
        if run is not None and not self.running():
            run.withdraw([self])
        return self.cancelled()

    def _mark_running(self) -> None:
        with self._condition:
            if not (self.running() or self.done()):
                self.set_running_or_notify_cancel()

    def _mark_cancelled(self) -> None:
        """Both the thread that asked and the one that takes results may come here, and the first tells the waiters."""
        with self._condition:
            run, self._run = self._run, None
        if Future.cancel(self) and run is not None:
            self.set_running_or_notify_cancel()

    def _finish(self, result: Any = None, error: BaseException | None = None) -> None:
        self._run = None
        # The script may have given the future a result itself.
        with contextlib.suppress(InvalidStateError):
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)
