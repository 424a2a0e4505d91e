"""`get_run` gives a handle on any stored run, by which a script watches it and steers it."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import TimeoutError
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from . import _settings
from ._connection import Connection
from ._records import parse_time, to_camel_case
from ._shell import encode_input

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
_FILE_KINDS = ("lines", "table", "jsonl", "tasks", "experiment")


class TaskChoice(TypedDict, total=False):
    """A task is chosen if it meets every part that is given. An empty list chooses nothing."""

    task: int | str | Iterable[int | str]
    """Numbers, ranges such as "7-9", ids or keys."""
    where: Mapping[str, object]
    """Values of the input's columns. The column "input" is the whole line."""
    state: str | Iterable[str]
    failed: bool
    """The tasks that failed, or were skipped for that."""


@dataclass
class RunStatus:
    run: str
    state: str
    tasks: dict[str, int]
    """These are the `total` and the number of tasks in each state."""
    waiting_for: str | None
    command: str | None = field(repr=False)
    folder: str = field(repr=False)
    pool: str | None = field(repr=False)
    started_at: datetime = field(repr=False)
    updated_at: datetime = field(repr=False)


@dataclass
class ListedTask:
    """A running task has the worker and the time so far of its attempt."""

    task: int
    state: str
    input: Any
    attempts: int
    worker: str | None
    started_at: datetime | None = field(repr=False)
    seconds: float | None
    error: str | None


@dataclass
class Change:
    message: str
    is_live: bool
    """This is false if the change has only been stored, and takes effect when the run is resumed."""


class StoredRun:
    """Each method does what the command of the same name does. The handle holds nothing open."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"drover.get_run({self.name!r})"

    def status(self) -> RunStatus:
        """Says how the run stands."""
        return _build(RunStatus, _call("stored.status", name=self.name))

    def tasks(self, **choice: Unpack[TaskChoice]) -> list[ListedTask]:
        """Lists the chosen tasks, or all of them, in the order of their inputs."""
        chosen = _convert_choice(choice)
        listed = [] if chosen is None else _call("stored.tasks", name=self.name, choice=chosen)
        return [_build(ListedTask, {**fields, "input": json.loads(fields["input"])}) for fields in listed]

    def set(self, **options: Any) -> Change:
        """Changes the options of `drover set`, which are in snake case here."""
        return self._change("stored.set", options=_settings.convert(options))

    def add(self, inputs: Iterable[Any] | None = None, **file: Any) -> Change:
        """Adds a task for each input or row of a DataFrame, or those of a file, as in `add(table="more.csv")`."""
        kinds = [kind for kind in _FILE_KINDS if kind in file]
        if inputs is not None and not file:
            return self._change("stored.add", values=_encode_inputs(inputs))
        if inputs is not None or len(kinds) != 1:
            raise TypeError('add takes a list of inputs, or one file, as in add(table="more.csv")')
        source = {"kind": kinds[0], "path": os.fsdecode(file.pop(kinds[0]))}
        return self._change("stored.add", sources=[source], options=_settings.convert(file))

    def pause(self) -> Change:
        """Lets the running tasks finish, and starts no more."""
        return self._change("stored.pause")

    def resume(self) -> Change:
        """Lets a paused run go on. A run that is not live is started in the background."""
        return self._change("stored.resume")

    def redo(self, **choice: Unpack[TaskChoice]) -> Change:
        """Runs the chosen tasks again. A run that is not live is started in the background."""
        return self._change_chosen("redo", choice)

    def cancel(self, **choice: Unpack[TaskChoice]) -> Change:
        """Cancels the chosen tasks. With no keyword at all, it cancels the run."""
        return self._change_chosen("cancel", choice) if choice else self._change("stored.cancel")

    def wait(self, timeout: float | None = None) -> RunStatus:
        """Returns when the run is no longer live, however it ended. After `timeout` seconds it raises TimeoutError."""
        status = _call("stored.wait", name=self.name, **_settings.convert({"timeout": timeout}))
        if status is None:
            raise TimeoutError(f"run {self.name} is still live")
        return _build(RunStatus, status)

    def _change(self, method: str, **params: Any) -> Change:
        return _build(Change, _call(method, name=self.name, **params))

    def _change_chosen(self, verb: str, choice: TaskChoice) -> Change:
        chosen = _convert_choice(choice)
        if chosen is None:
            status = _call("stored.status", name=self.name)
            return Change("no task was chosen", bool(status["coordinator"] or status["chain"]))
        return self._change(f"stored.{verb}", choice=chosen)


def get_run(name: str | None = None) -> StoredRun:
    """Gives a handle on a stored run, live or not. The default is the latest run that was started from this folder."""
    return StoredRun(_call("stored.status", **_settings.convert({"name": name}))["run"])


def _call(method: str, **params: Any) -> Any:
    connection = Connection()
    try:
        return connection.call(method, **params)
    finally:
        connection.close()


def _build(kind: type[T], fields: dict[str, Any]) -> T:
    members = dataclasses.fields(kind)  # type: ignore[arg-type]
    own = {member.name: fields[to_camel_case(member.name)] for member in members}
    return kind(**{name: parse_time(value) if name.endswith("_at") and value else value for name, value in own.items()})


def _list_texts(given: Any) -> list[str]:
    return [str(each) for each in (given if isinstance(given, Iterable) and not isinstance(given, str) else [given])]


def _convert_choice(choice: TaskChoice) -> dict[str, Any] | None:
    """Gives None if an empty list chooses nothing."""
    for name in sorted(choice.keys() - TaskChoice.__annotations__.keys()):
        raise TypeError(f"tasks are chosen by task, where, state and failed, and not by {name!r}")
    given = {"tasks": choice.get("task"), "states": choice.get("state")}
    chosen: dict[str, Any] = {key: _list_texts(value) for key, value in given.items() if value is not None}
    if choice.get("failed"):
        chosen["states"] = [*chosen.get("states", []), "failed", "skipped"]
    if [] in chosen.values():
        return None
    where = choice.get("where") or {}
    if not isinstance(where, Mapping):
        raise TypeError('where is a dict, such as {"sample": "S3"}')
    texts = {column: json.dumps(value) if isinstance(value, bool) else str(value) for column, value in where.items()}
    return {**chosen, "where": [{"column": str(column), "value": text} for column, text in texts.items()]}


def _encode_inputs(inputs: Any) -> list[str]:
    if isinstance(inputs, (str, bytes, Mapping, os.PathLike)):
        raise TypeError('add takes a list of inputs. Give one as [input], and a file as in add(table="more.csv")')
    if hasattr(inputs, "columns") and hasattr(inputs, "notna"):
        inputs = inputs.astype(object).where(inputs.notna(), None).to_dict("records")
    unfinished: list[Any] = []
    texts = [encode_input(value, unfinished) for value in inputs]
    if unfinished:
        raise TypeError("a future that has no result cannot be added to a stored run")
    return texts
