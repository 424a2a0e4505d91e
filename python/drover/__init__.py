"""Drover runs Python calls on local cores, SSH hosts or a cluster. `Pool` is a `concurrent.futures.Executor`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._context import Context, context
    from ._errors import BrokenPool, DroverError, RemoteTraceback, TaskError
    from ._files import Handle
    from ._pool import Pool, connect
    from ._records import BroadcastAnswer, Record, Worker
    from ._results import Results, results
    from ._shell import Shell, shell
    from ._stored_run import Change, ListedTask, RunStatus, StoredRun, get_run

__all__ = [
    "BroadcastAnswer",
    "BrokenPool",
    "Change",
    "Context",
    "DroverError",
    "Handle",
    "ListedTask",
    "Pool",
    "Record",
    "RemoteTraceback",
    "Results",
    "RunStatus",
    "Shell",
    "StoredRun",
    "TaskError",
    "Worker",
    "connect",
    "context",
    "get_run",
    "results",
    "shell",
]

_MODULES = ("_context", "_errors", "_files", "_records", "_shell", "_pool", "_results", "_stored_run")


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, since every runner imports this package and needs little of it."""
    for module in _MODULES if name in __all__ else ():
        members = vars(importlib.import_module(f"{__name__}.{module}"))
        if name in members:
            globals()[name] = members[name]
            return members[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
