"""A run takes a pool's calls to Drover and brings their outcomes back, with a thread for each direction.

A call is `blocked` while it waits for other futures, then in the `queue` until Drover has room, and then `sent`.
Whoever takes it out of the last of these, under the session's lock, settles it.
"""

from __future__ import annotations

import collections
import json
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ._call import Call
from ._connection import start_thread
from ._encoder import Input
from ._errors import BrokenPool, DroverError
from ._output import Echo
from ._pickling import load_value
from ._records import build_record

if TYPE_CHECKING:
    from ._session import Session

_MAX_BATCH_CALLS = 4096
_MAX_BATCH_CHARS = 2**20
# An unnamed run that has had no calls for this long ends, and the next call opens another.
_IDLE_SECONDS = 5


class RunKey(NamedTuple):
    """Calls with the same key share a run."""

    options: str
    """This is the JSON of the options that hold for a whole run."""
    wants_records: bool
    command: str | None = None
    input_shape: str | None = None


class Run:
    def __init__(self, session: Session, key: RunKey, request: dict[str, Any]) -> None:
        self.key = key
        self.blocked: set[Call] = set()
        self.wanted = threading.Condition(session.lock)
        self._session = session
        self._request = request
        self._is_command = key.command is not None
        self._queue: collections.deque[Call] = collections.deque()
        self._sent: dict[int, Call] = {}
        self._next_index = 0
        self._id = 0
        self._is_ending = False
        self._is_over = False
        self._echo = Echo()
        start_thread("results", self._take_results)

    # The session's lock must be held for the next four methods.

    def enqueue(self, call: Call, input: Input) -> None:
        call._input, call._run = input, self
        self._session.file_bytes += input.file_bytes
        self._queue.append(call)
        if len(self._queue) == 1:
            self.wanted.notify_all()

    def end_input(self) -> None:
        self._is_ending = True
        self.wanted.notify_all()

    def list_calls(self) -> list[Call]:
        return [*self._sent.values(), *(call for call in self._queue if call._input), *self.blocked]

    def _forget(self, call: Call) -> None:
        session = self._session
        session.file_bytes -= call._input.file_bytes if call._input else 0
        session.sent -= call._index is not None
        session.settled += 1
        call._input = None

    def withdraw(self, calls: Iterable[Call], kill: bool = False) -> None:
        """Cancels those of the calls that have not started. With `kill`, the others are stopped too."""
        unsent, sent = [], {}
        with self._session.lock:
            for call in calls:
                if call._index is not None:
                    call._is_withdrawing = True
                    sent[call._index] = call
                elif call in self.blocked or call._input is not None:
                    self.blocked.discard(call)
                    self._forget(call)
                    unsent.append(call)
            self._session.cancelled += len(unsent)
        for call in unsent:
            call._mark_cancelled()
        self._session.note_settled()
        if not sent:
            return
        try:
            indexes = self._session.connection.call("run.withdraw", run=self._id, indexes=list(sent), kill=kill)
        except DroverError:
            return  # The run has ended, and its own thread settles the calls.
        for index in indexes:
            sent.pop(index)._mark_cancelled()
        for call in sent.values():
            call._mark_started()

    def _send_inputs(self) -> None:
        session = self._session
        try:
            while True:
                with self.wanted:
                    self.wanted.wait_for(lambda: self._is_over or (session.room if self._queue else self._is_ending))
                    inputs = self._take_batch()
                    is_last = self._is_ending and not self._queue
                if self._is_over:
                    return
                session.files.flush()
                # A lone call of a function can neither be refused nor overfill the run, so no reply is needed.
                if len(self._sent) == len(inputs) == 1 and type(inputs[0]) is str and not (is_last or self._is_command):
                    session.connection.notify("run.add", run=self._id, inputs=inputs)
                    continue
                reply = session.connection.call("run.add", run=self._id, inputs=inputs, isLast=is_last)
                if not reply["wantsMore"]:
                    return
        except DroverError as error:
            self.fail(error)

    def _take_batch(self) -> list[Any]:
        inputs: list[Any] = []
        queue, chars, most = self._queue, 0, min(_MAX_BATCH_CALLS, self._session.room)
        while queue and len(inputs) < most and chars < _MAX_BATCH_CHARS:
            call = queue.popleft()
            if call._input is None:
                continue
            text = call._input.text
            inputs.append({"input": text, "options": call._options} if call._options else text)
            chars += len(text)
            call._index = self._next_index
            self._sent[self._next_index] = call
            self._next_index += 1
        self._session.sent += len(inputs)
        return inputs

    def _take_results(self) -> None:
        session = self._session
        try:
            session.files.flush()
            self._id = session.connection.call("run.submit", **self._request)["run"]
            start_thread("inputs", self._send_inputs)
            self.fail(_describe_ending(self._poll()))
        except BaseException as error:
            self.fail(error)
        try:
            if self._id:
                session.connection.call("run.close", run=self._id)
        except DroverError as error:
            session.note_failure(error)
        finally:
            session.note_closed(self)

    def _poll(self) -> dict[str, Any]:
        session = self._session
        busy_at = time.monotonic()
        while not self._is_over:
            page = session.connection.call("run.results", run=self._id)
            self._take_page(page)
            session.slots = min(page.get("slots", session.slots), session.max_sent)
            session.files.flush_released()
            session.show_progress(page["progress"]["waitingFor"])
            if page["ending"]:
                return dict(page["ending"])
            with session.lock:
                if self._sent or self._queue or self.blocked or page["results"] or page["records"]:
                    busy_at = time.monotonic()
                elif time.monotonic() > busy_at + _IDLE_SECONDS and "name" not in self._request["options"]:
                    session.retire(self)
                    self.end_input()
        return {"kind": "cancelled"}

    def _take_page(self, page: dict[str, Any]) -> None:
        for piece in page["output"]:
            call = self._sent.get(piece["index"])
            if call:
                self._session.clear_progress()
                self._echo.write(call, piece)
        for call in filter(None, map(self._sent.get, page["started"])):
            call._mark_started()
        indexes = [*page["indexes"], *(record["index"] for record in page["records"])]
        with self._session.lock:
            calls = [self._sent.pop(index, None) for index in indexes]
            for call in filter(None, calls):
                self._forget(call)
            states = collections.Counter(record["state"] for record in page["records"])
            self._session.failed += states["failed"]
            self._session.cancelled += states["skipped"] + states["cancelled"]
        if calls:
            self._session.note_settled()
        # One parse of all the results costs a fraction of a parse for each.
        values, paths = json.loads(f"[{','.join(page['results'])}]"), page["files"]
        # Each call is dropped as it is settled, so that its result goes as soon as the script has done with it.
        calls.reverse()
        values.reverse()
        while values:
            _settle_value(calls.pop(), values.pop(), paths)
        for fields in page["records"]:
            self._settle_record(calls.pop(), fields, paths)

    def _settle_record(self, call: Call | None, fields: dict[str, Any], paths: dict[str, str]) -> None:
        if call is None:
            return
        call._fields = fields
        if fields["state"] == "cancelled" or (fields["state"] == "skipped" and call._is_withdrawing):
            call._mark_cancelled()
        elif fields["state"] != "done":
            call._finish(error=build_record(fields, self._read_input(fields)).exception)
        elif self._is_command:
            call._finish(build_record(fields, self._read_input(fields)))
        else:
            _settle_value(call, json.loads(fields["result"]), paths)

    def _read_input(self, fields: dict[str, Any]) -> Any:
        return json.loads(fields["input"]) if self._is_command else None

    def fail(self, error: BaseException) -> None:
        """Fails the calls at once. The run's own thread then has Drover kill those that are running."""
        with self._session.lock:
            self._is_over = True
            self._session.retire(self)
            calls = self.list_calls()
            for call in calls:
                self._forget(call)
            self._session.failed += len(calls)
            self.blocked, self._queue, self._sent = set(), collections.deque(), {}
            self.wanted.notify_all()
        if calls and isinstance(error, BrokenPool) and error.code == "SETUP":
            self._session.note_broken(self, error)
        self._session.note_settled()
        for call in calls:
            call._finish(error=error)


def _settle_value(call: Call | None, value: Any, paths: dict[str, str]) -> None:
    """A result that cannot be unpickled here fails its own call, and no other."""
    if call is None:
        return
    try:
        result = load_value(value, lambda file_id: open(paths[file_id], "rb")) if type(value) is dict else value
    except BaseException as error:
        call._finish(error=error)
    else:
        call._finish(result)


def _describe_ending(ending: dict[str, Any]) -> BrokenPool:
    code = {"setupFailed": "SETUP", "stuck": "SITE", "badInput": "INPUT"}.get(ending["kind"], "CLOSED")
    return BrokenPool(ending.get("message") or f"the pool's run was {ending['kind']}", code)
