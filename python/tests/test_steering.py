"""A script steers any stored run and its own pool, and the commands steer a named pool."""

import concurrent.futures
import json
import pathlib
import threading

import pytest
from support import hold, note, release, run_command, start_script, take_notes, until, until_started

import drover

ON_END = "echo $DROVER_STATE $DROVER_DONE $DROVER_FAILED >> ended"


def read_endings():
    path = pathlib.Path("ended")
    return path.read_text().splitlines() if path.exists() else []


def type_command(*words):
    done = run_command(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.oldest_python
def test_a_script_steers_a_live_run_and_starts_it_again():
    command = "until [ -e a.go ]; do sleep 0.05; done; test {} != b -o -e mended"
    type_command("run", "--name", "r", "--detach", "-j", "1", command, ":::", "a", "b", "c")
    run = drover.get_run()
    assert (run.name, run.pause(), run.status().state) == ("r", drover.Change("paused", True), "paused")
    run.set(slots=2, retry_delay=1)
    run.add([pathlib.Path("d"), 5])
    run.cancel(where={"input": "c"})
    assert run.cancel(task=[]) == run.redo(task=(n for n in ())) == drover.Change("no task was chosen", True)
    assert run.tasks(state=[]) == []
    for choice in ({"task": None}, {"failed": False}, {"where": {}}):
        with pytest.raises(ValueError, match="which tasks"):
            run.cancel(**choice)
    with pytest.raises(TypeError, match="not by 'tasks'"):
        run.cancel(tasks=[1])
    with pytest.raises(TypeError, match="list of inputs"):
        run.add("late.log")
    with pytest.raises(concurrent.futures.TimeoutError):
        run.wait(timeout=0)
    assert [(task.input, task.state) for task in run.tasks(task=range(3, 6))] == [
        ("c", "cancelled"),
        ("d", "waiting"),
        ("5", "waiting"),
    ]
    run.cancel()
    assert run.status().state == "cancelled"
    release("a")
    run.resume()
    assert run.wait().state == "failed"
    pathlib.Path("mended").touch()
    run.redo(failed=True)
    assert [run.wait().tasks[state] for state in ("done", "failed", "cancelled")] == [4, 0, 1]


def test_a_dataframe_gives_the_tasks_that_its_csv_gives():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"name": ["a b", None], "n": [1, 2], "x": [0.5, float("nan")]})
    frame.to_csv("more.csv", index=False)
    type_command("run", "--name", "r", "--table", "more.csv", "echo {n}")
    run = drover.get_run("r")
    assert run.add(frame) == run.add(table=pathlib.Path("more.csv")) == drover.Change("added 2 tasks", False)
    with pytest.raises(drover.DroverError, match="columns"):
        run.add([{"n": 3}])
    assert [task.input for task in run.tasks()] == 3 * [
        {"name": "a b", "n": "1", "x": "0.5"},
        {"name": "", "n": "2", "x": ""},
    ]


@pytest.mark.parametrize(
    ("opened", "size"),
    [({}, {"max_workers": 4}), ({"slots": 2}, {"workers": 2}), ({"slots": 2}, {"max_workers": 4})],
)
def test_a_pool_that_grows_makes_more_calls_at_once(opened, size):
    with drover.Pool(1, **opened) as pool:
        records = []
        taking = threading.Thread(target=lambda: records.extend(pool.stream(hold, "abcde")))
        taking.start()
        until_started("a")
        pool.set(**size)
        # A worker that is being replaced counts towards the size until its call has ended.
        if opened:
            release("a")
        for name in "bcde" if opened else "abcd":
            until_started(name)
        for name in "abcde":
            release(name)
        taking.join()
    assert ([record.state for record in records], pool._max_workers) == (5 * ["done"], 4)


@pytest.mark.parametrize("opened", [{}, {"slots": 3}])
def test_a_pool_that_shrinks_makes_fewer_calls_at_once(opened):
    with drover.Pool(3, **opened) as pool:
        running = [pool.submit(hold, name) for name in "abc"]
        for name in "abc":
            until_started(name)
        pool.set(max_workers=1)
        later = pool.submit(lambda: pathlib.Path("c.go").exists())
        for name, future in zip("abc", running):
            release(name)
            future.result()
        assert later.result()
        with pytest.raises(TypeError, match=r"pool\.options"):
            pool.set(retries=1)


def test_a_paused_pool_starts_no_call_until_it_is_resumed_or_shut_down():
    with drover.Pool(2, name="job") as pool:
        pool.submit(int).result()
        pool.pause()
        first = pool.submit(note, "first")
        until(lambda: "resumed" in (drover.get_run("job").status().waiting_for or ""))
        assert take_notes() == []
        pool.resume()
        first.result()
        pool.pause()
        last = pool.submit(note, "last")
    assert last.result() == "last"


@pytest.mark.oldest_python
def test_the_commands_steer_a_named_pool_and_the_next_script_makes_the_cancelled_calls(capfd):
    with drover.Pool(1, name="job", on_end=ON_END, progress=True) as pool:
        futures = [pool.submit(hold, name, name) for name in "abcd"]
        until_started("a")
        type_command("pause", "job")
        type_command("set", "job", "-j", "3")
        assert "program" in run_command("add", "job", ":::", "e").stderr
        assert "program" in run_command("redo", "job", "--task", "1").stderr
        type_command("resume", "job")
        until_started("c")
        until(futures[2].running)
        type_command("cancel", "job", "--task", "3,4")
        assert not concurrent.futures.wait(futures[2:]).not_done
        assert [future.cancelled() for future in futures] == [False, False, True, True]
        for name in "abcd":
            release(name)
    assert "2/4 calls, 2 cancelled" in capfd.readouterr().err
    with drover.Pool(1, name="job", on_end=ON_END) as pool:
        assert list(pool.map(hold, "abcd", "abcd")) == list("abcd")
    assert read_endings() == ["cancelled 2 0", "done 4 0"]
    assert json.loads(type_command("status", "job", "--json"))["state"] == "done"


def test_on_end_runs_once_for_all_the_calls_of_a_pool():
    with drover.Pool(2, on_end=ON_END) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
        assert [record.state for record in pool.stream(drover.shell("exit {}"), [1])] == ["failed"]
        with pytest.raises(TypeError, match="shut down"):
            pool.options(on_end="true")
        assert read_endings() == []
    assert read_endings() == ["failed 2 1"]


def test_on_end_tells_of_a_script_that_is_killed():
    script = start_script(f"""
        import drover, support
        drover.Pool(1, name="job", on_end={ON_END!r}).submit(support.hold, "a").result()
    """)
    until_started("a")
    script.kill()
    script.communicate()
    assert until(read_endings) == ["interrupted 0 0"]
