"""The connection speaks the client protocol to a child process, `drover rpc`. docs/protocol.md describes it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import weakref
from queue import SimpleQueue
from typing import Any

from ._errors import BrokenPool, DroverError, OptionError
from ._executable import build_command

_READ_BYTES = 2**20


def start_thread(name: str, target: Any) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"drover-{name}", daemon=True)
    thread.start()
    return thread


def write_stderr(text: str) -> None:
    """A closed stderr must not end the thread that delivers results."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
        sys.stderr.flush()


class Connection:
    """Any thread may make a call. The child ends its pilots and exits whenever its stdin closes."""

    def __init__(self) -> None:
        # In a session of its own, the child does not get the Ctrl-C that is meant for the script.
        self._child = subprocess.Popen(
            [*build_command(), "rpc", "--snake-case"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._child.stdin and self._child.stdout
        self._stdin, self._stdout = self._child.stdin, self._child.stdout
        self._ids = itertools.count(1)
        self._waiting: dict[int, SimpleQueue[dict[str, Any] | None]] = {}
        self._write_lock = threading.Lock()
        self._is_lost = False
        self._from_main_thread: SimpleQueue[bytes | None] = SimpleQueue()
        _connections.add(self)
        self._threads = [start_thread("reader", self._read), start_thread("writer", self._write_for_main_thread)]

    def call(self, method: str, **params: Any) -> Any:
        number = next(self._ids)
        replies = self._waiting[number] = SimpleQueue()
        line = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode() + b"\n"
        # Ctrl-C would leave half a line behind, and it reaches only the main thread.
        if threading.current_thread() is threading.main_thread():
            self._from_main_thread.put(line)
        else:
            self._write(line)
        reply = None if self._is_lost else replies.get()
        if reply is None:
            raise BrokenPool("Drover's process has ended", "CLOSED")
        if "error" not in reply:
            return reply["result"]
        about = reply["error"].get("data") or {}
        message = "\n".join(filter(None, [reply["error"]["message"], about.get("detail")]))
        code = about.get("code", "LINK")
        raise (OptionError if code == "USAGE" else DroverError)(message, code, about.get("hint"))

    def notify(self, method: str, **params: Any) -> None:
        """Makes a call that gets no reply. This is not for the main thread."""
        self._write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode() + b"\n")

    def close(self) -> None:
        """Waits until the child has ended its pilots and exited."""
        self._from_main_thread.put(None)
        for thread in self._threads:
            thread.join()

    def _write(self, line: bytes) -> None:
        # If the child has gone, the reader tells everyone who waits.
        with self._write_lock, contextlib.suppress(OSError, ValueError):
            rest = memoryview(line)
            while rest:
                rest = rest[self._stdin.write(rest) :]

    def _write_for_main_thread(self) -> None:
        for line in iter(self._from_main_thread.get, None):
            self._write(line)
        with self._write_lock:
            self._stdin.close()

    def _read(self) -> None:
        """This thread only hands replies on. If it waited for anything else, both pipes could fill."""
        try:
            pieces: list[bytes] = []
            while chunk := self._stdout.read(_READ_BYTES):
                *ends, start = chunk.split(b"\n")
                for end in ends:
                    self._receive(json.loads(b"".join([*pieces, end])))
                    pieces = []
                pieces.append(start)
        finally:
            self._is_lost = True
            for replies in list(self._waiting.values()):
                replies.put(None)
            self._from_main_thread.put(None)
            self._stdout.close()
            self._child.wait()

    def _receive(self, message: dict[str, Any]) -> None:
        if message.get("method") == "notice":
            write_stderr(f"drover: {message['params']['message']}\n")
        else:
            self._waiting.pop(message["id"]).put(message)

    def _disown(self) -> None:
        """A fork of the script must not hold the child's stdin open, or pilots would outlive the script."""
        self._is_lost = True
        self._write_lock = threading.Lock()
        self._stdin.close()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _disown_all() -> None:
    for connection in _connections:
        connection._disown()


os.register_at_fork(after_in_child=_disown_all)
