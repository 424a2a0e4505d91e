"""A shell command may take the place of a function."""

from __future__ import annotations

import json
import os
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._records import Record


@dataclass(frozen=True)
class Shell:
    command: str

    def __call__(self, *args: Any, **kwargs: Any) -> Record:
        raise TypeError("a command runs only on a pool, as in pool.submit(shell('gzip {}'), path)")


def shell(command: str) -> Shell:
    """One argument is `{}`, several are `{1}` and `{2}`, and keywords give `{name}`. The result is a `Record`."""
    if not isinstance(command, str):
        raise TypeError(f"a command is a str, and not a {type(command).__name__}")
    return Shell(command)


def build_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args and kwargs:
        raise TypeError("a command takes positional arguments or keywords, and not both")
    return kwargs or (args[0] if len(args) == 1 else list(args))


def describe_shape(value: Any) -> str:
    """Placeholders take their meaning from a run's first input, so each shape of input has a run of its own."""
    if isinstance(value, dict):
        return json.dumps(sorted(map(str, value)))
    return "several" if isinstance(value, (list, tuple)) else "one"


def encode_input(value: Any, unfinished: list[Future[Any]]) -> str:
    """Adds the futures in the value that have no result yet to `unfinished`. The text is of no use if there are any."""

    def simplify(member: Any) -> Any:
        if isinstance(member, Future):
            if member.done() and not member.cancelled() and member.exception() is None:
                return member.result()
            unfinished.append(member)
            return None
        if isinstance(member, (os.PathLike, bytes)):
            return os.fsdecode(member)
        if hasattr(member, "tolist"):
            return member.tolist()
        raise TypeError(f"a command takes text, numbers and paths, and not a {type(member).__name__}")

    return json.dumps(value, default=simplify, allow_nan=False, separators=(",", ":"))
