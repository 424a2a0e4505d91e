"""Runs commands through Drover's client protocol, with nothing but Python's standard library."""

import json
import subprocess
import sys
from typing import Any


class Drover:
    """A `drover rpc` child process, to which one call is made at a time."""

    def __init__(self) -> None:
        self.child = subprocess.Popen(["drover", "rpc"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(self, method: str, **params: Any) -> Any:
        assert self.child.stdin and self.child.stdout
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=self.child.stdin, flush=True)
        for line in self.child.stdout:
            message = json.loads(line)
            if message.get("method") == "notice":
                print(message["params"]["message"], file=sys.stderr)
            elif "error" in message:
                raise RuntimeError(message["error"])
            else:
                return message["result"]
        raise EOFError("drover rpc has ended")


drover = Drover()
drover.call("pool.open", sites={"slots": 2})
run = drover.call("run.submit", command="factor {n}", options={"retries": 1})["run"]
inputs = [{"input": json.dumps({"n": n}), "options": {"timeout": "1m"}} for n in (91, 97, 2**64 + 1)]
drover.call("run.add", run=run, inputs=inputs, isLast=True)

records = []
while True:
    page = drover.call("run.results", run=run)
    records += page["records"]
    if page["ending"]:
        break
drover.call("run.close", run=run)
drover.call("pool.close")

for record in sorted(records, key=lambda record: record["index"]):
    print(record["state"], record["stdout"], end="")
