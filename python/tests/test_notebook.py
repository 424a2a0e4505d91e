"""A pool in a real IPython kernel."""

import os
import signal

import pytest
from support import is_alive, until, until_started

jupyter_client = pytest.importorskip("jupyter_client")


class Notebook:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)
        self.messages = []

    def take_until(self, cell, kind, is_wanted=lambda content: True):
        while not any(map(is_wanted, self.read(cell, kind))):
            self.messages.append(self.client.get_iopub_msg(timeout=120))

    def read(self, cell, kind):
        own = [message for message in self.messages if message["parent_header"].get("msg_id") == cell]
        return [message["content"] for message in own if message["msg_type"] == kind]

    def finish(self, cell):
        self.take_until(cell, "status", lambda content: content["execution_state"] == "idle")
        return cell

    def run(self, code):
        return self.finish(self.client.execute(code))

    def evaluate(self, code):
        cell = self.run(code)
        assert self.read(cell, "error") == []
        return self.read(cell, "execute_result")[0]["data"]["text/plain"]


@pytest.fixture
def notebook(box):
    manager = jupyter_client.KernelManager(transport="ipc", ip=str(box / "kernel"))
    path = os.pathsep.join([os.environ["PYTHONPATH"], os.path.dirname(__file__)])
    manager.start_kernel(env={**os.environ, "PYTHONPATH": path, "IPYTHONDIR": str(box / "ipython")})
    opened = Notebook(manager)
    opened.run("import drover, support\npool = drover.Pool(1)")
    yield opened
    opened.client.stop_channels()
    if manager.is_alive():
        manager.shutdown_kernel()


def test_a_cells_functions_run_and_print_into_the_cell_that_calls_them(notebook):
    notebook.run(
        "class Box:\n    def __init__(self, x): self.x = x\ndef f(x):\n    print('got', x)\n    return Box(1 / x)"
    )
    for number in (2, 4):
        cell = notebook.run(f"result = pool.submit(f, {number}).result()")
        assert [stream["text"] for stream in notebook.read(cell, "stream")] == [f"got {number}\n"]
    assert notebook.evaluate("isinstance(result, Box), result.x") == "(True, 0.25)"
    [error] = notebook.read(notebook.run("pool.submit(f, 0).result()"), "error")
    assert error["ename"] == "ZeroDivisionError" and "return Box(1 / x)" in "".join(error["traceback"])
    assert notebook.evaluate("def f(x): return 'new'\npool.submit(f, 0).result()") == "'new'"


def test_a_long_map_shows_a_bar_and_an_interrupt_leaves_the_pool_usable(notebook):
    cell = notebook.client.execute("list(pool.map(support.hold, ['a', 'b']))", stop_on_error=False)
    until_started("a")
    notebook.take_until(
        cell, "display_data", lambda content: '<progress value="0" max="2">' in content["data"]["text/html"]
    )
    notebook.manager.interrupt_kernel()
    assert [error["ename"] for error in notebook.read(notebook.finish(cell), "error")] == ["KeyboardInterrupt"]
    assert notebook.evaluate("pool.submit(abs, -3).result()") == "3"


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_end_of_the_kernel_leaves_nothing(notebook, is_killed):
    notebook.run("future = pool.submit(support.hold, 'a')")
    runner = until_started("a")
    if is_killed:
        notebook.manager.signal_kernel(signal.SIGKILL)
    else:
        notebook.manager.shutdown_kernel()
    until(lambda: not is_alive(runner) and not notebook.manager.is_alive())
