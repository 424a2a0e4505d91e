"""The progress bar counts the calls since the pool was last idle, in a terminal or in a notebook's cell."""

from __future__ import annotations

import contextlib
import contextvars
import html
import os
import shutil
import sys
import threading
import time
from typing import Any, NamedTuple

from ._connection import write_stderr

_QUIET_SECONDS = 2
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 30
_BAR_WIDTH = 20
_ERASE_LINE = "\r\x1b[K"


class Counts(NamedTuple):
    submitted: int = 0
    settled: int = 0
    failed: int = 0
    cancelled: int = 0


def _is_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _is_terminal() -> bool:
    with contextlib.suppress(AttributeError, ValueError):
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return False


class ProgressBar:
    """Unless it is asked for, the bar appears only where someone is watching, and only for work that takes a while."""

    def __init__(self, is_wanted: bool | None) -> None:
        self._is_notebook, self._is_terminal = _is_notebook(), _is_terminal()
        self._is_on = self._is_notebook or self._is_terminal if is_wanted is None else is_wanted
        self._quiet_seconds = 0 if is_wanted else _QUIET_SECONDS
        self._lock = threading.Lock()
        self._before = Counts()
        self._began_at = self._due_at = 0.0
        self._is_idle = True
        self._is_shown = False
        self._display: Any = None
        self._context = contextvars.copy_context()

    def begin(self) -> None:
        """The thread that submits calls this, so that a notebook shows the bar in that thread's cell."""
        if self._is_on and self._is_idle:
            self._is_idle, self._context = False, contextvars.copy_context()
            self._began_at = time.monotonic()
            self._due_at = self._began_at + self._quiet_seconds

    def show(self, totals: Counts, waiting_for: str | None) -> None:
        if self._is_idle:
            return
        with self._lock:
            counts = Counts(*(total - before for total, before in zip(totals, self._before)))
            now, is_over = time.monotonic(), counts.settled == counts.submitted
            is_due = now >= self._due_at or (is_over and self._is_shown)
            if is_due and counts.submitted > 0:
                text = _format(counts, now - self._began_at, waiting_for)
                self._context.copy().run(self._draw, counts.submitted, counts.settled - counts.cancelled, text, is_over)
                self._is_shown = True
                self._due_at = now + (_REDRAW_SECONDS if self._is_notebook or self._is_terminal else _LOG_SECONDS)
            if is_over:
                self._before, self._is_idle, self._is_shown, self._display = totals, True, False, None

    def clear(self) -> None:
        """Makes way in a terminal for what a call has printed."""
        if self._is_shown and self._is_terminal and not self._is_notebook:
            write_stderr(_ERASE_LINE)

    def _draw(self, total: int, ended: int, text: str, is_over: bool) -> None:
        if self._is_notebook:
            markup = f'<progress value="{ended}" max="{total}"></progress> {html.escape(text)}'
            bundle = {"text/html": markup, "text/plain": text}
            if self._display:
                self._display.update(bundle, raw=True)
            else:
                self._display = sys.modules["IPython"].display.display(bundle, raw=True, display_id=True)
        elif self._is_terminal:
            line = f"[{'#' * (_BAR_WIDTH * ended // total):{_BAR_WIDTH}}] {text}"
            write_stderr(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1] + "\n" * is_over)
        else:
            write_stderr(f"drover: {text}\n")


def _format(counts: Counts, seconds: float, waiting_for: str | None) -> str:
    submitted, settled, failed, cancelled = counts
    minutes, rest = divmod(int(seconds), 60)
    problems = [failed and f"{failed:,} failed", cancelled and f"{cancelled:,} cancelled"]
    parts = [f"{settled - cancelled:,}/{submitted:,} calls", *problems, f"{minutes}:{rest:02}", waiting_for]
    return ", ".join(str(part) for part in parts if part)
