"""The errors that Drover raises itself. What a call raises comes back as its own class."""

from __future__ import annotations

from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._records import Record


class DroverError(RuntimeError):
    """`code` tells programs what went wrong, and `hint` tells people what to do next."""

    def __init__(self, message: str, code: str, hint: str | None = None) -> None:
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.code = code
        self.hint = hint


class OptionError(DroverError, ValueError):
    """An option has a value that Drover cannot use."""


class BrokenPool(DroverError, BrokenProcessPool):
    """The calls cannot be made, as when the initializer has failed or no site works."""


class TaskError(DroverError):
    """A command failed, or a call ended without an exception of its own, as with a segfault or a timeout."""

    def __init__(self, message: str, record: Record) -> None:
        super().__init__(message, "TASK")
        self.record = record


class RemoteTraceback(Exception):
    """This is the `__cause__` of an exception that a call raised, and shows where on the worker that was."""

    def __init__(self, tb: str) -> None:
        super().__init__(tb)
        self.tb = tb

    def __str__(self) -> str:
        return f'\n"""\n{self.tb}\n"""'
