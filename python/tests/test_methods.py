"""What a pool has beyond the Executor's methods."""

import itertools
import operator
import os
import pathlib

import pytest
from support import hold, is_alive, note, release, run_command, start_script, take_notes, until, until_started

import drover

pytestmark = pytest.mark.oldest_python


@pytest.fixture
def pool():
    with drover.Pool(workers=2, slots=1) as opened:
        yield opened


def test_stream_yields_failures_too(pool):
    records = {record.input: record for record in pool.stream(lambda x: print("hi") or 1 / x, [0, 2])}
    failed, done = records[0], records[2]
    assert (failed.state, failed.error) == ("failed", "ZeroDivisionError: division by zero")
    assert isinstance(failed.exception, ZeroDivisionError)
    assert (done.state, done.result, done.error, done.stdout, done.attempts) == ("done", 0.5, None, "hi\n", 1)
    assert done.worker in [worker.id for worker in pool.workers()] and done.seconds > 0


def test_stream_reads_lazily_and_kills_what_is_left(pool):
    inputs = itertools.count()
    for record in pool.stream(lambda x: hold(x) if x else until_started(1), inputs):
        runner = record.result
        break
    assert next(inputs) == 4
    until(lambda: not is_alive(runner))
    assert pool.submit(abs, -1).result() == 1


@pytest.mark.parametrize("count", [1, 2, 7, 300])
def test_reduce_keeps_the_order(pool, count):
    assert pool.reduce(lambda x: [x], operator.add, iter(range(count))) == list(range(count))


def test_reduce_raises_what_a_call_raised(pool):
    with pytest.raises(ZeroDivisionError):
        pool.reduce(lambda x: 1 / (x - 40), operator.add, itertools.count())
    with pytest.raises(TypeError, match="no inputs"):
        pool.reduce(abs, operator.add, [])


def test_reduce_computes_options_from_its_inputs_and_not_from_its_pairs(pool):
    by_input = pool.options(affinity=lambda x: x, env=lambda x: {"WORD": x.upper()})
    assert by_input.reduce(lambda x: os.environ["WORD"], operator.add, "abc") == "ABC"


def test_affinity_finds_the_cache_and_broadcast_reaches_it(pool):
    def load(key):
        return drover.context().cache.remember(key, lambda: note(key))

    keys = [f"k{number}" for number in range(6)]
    by_key = pool.options(affinity=lambda key: key)
    for _ in range(3):
        assert [by_key.submit(load, key).result() for key in keys] == keys
    assert take_notes() == keys
    answers = pool.broadcast(lambda: list(drover.context().cache), scope="runner")
    assert sorted(key for answer in answers for key in answer.result) == keys


def test_broadcast_gives_each_workers_result_or_error(pool):
    ids = sorted(worker.id for worker in pool.workers())
    assert sorted((each.worker, each.result) for each in pool.broadcast(bytes, 200_000)) == [
        (worker, bytes(200_000)) for worker in ids
    ]
    assert [type(each.exception) for each in pool.broadcast(lambda: 1 / 0)] == [ZeroDivisionError] * 2
    assert sorted(each.result.strip() for each in pool.broadcast(drover.shell("echo $DROVER_WORKER"))) == ids


def test_a_call_can_be_pinned_to_a_worker_and_the_worker_drained(pool):
    for worker in pool.workers():
        assert pool.options(worker=worker.id).submit(lambda: drover.context().worker).result() == worker.id
    pool.drain(worker)
    assert worker.id not in [other.id for other in pool.workers()]


def test_options_reach_the_call(pool):
    def flaky():
        if drover.context().attempt < 3:
            raise OSError("again")
        return os.environ["WORD"], os.environ["DROVER_CPUS"]

    assert pool.options(retries=2, env={"WORD": "w"}).options(cpus=1).submit(flaky).result() == ("w", "1")
    with pytest.raises(ValueError, match="memory"):
        pool.options(memory="lots")
    with pytest.raises(TypeError, match="option of the sites"):
        pool.options(workers=3)


def test_a_call_goes_on_from_its_checkpoint(pool):
    class State:
        def __init__(self):
            self.attempts, self.weights = [], bytes(300_000)

    def work():
        context = drover.context()
        state = context.resumed or State()
        state.attempts.append(context.attempt)
        if context.attempt == 1:
            context.checkpoint(state)
            os._exit(1)
        return context.suspend(state) if context.attempt == 2 else state

    result = pool.options(retries=1).submit(work).result()
    assert (type(result), result.attempts) == (State, [1, 2, 3])
    with pytest.raises(RuntimeError, match="inside a call"):
        drover.context()


def test_commands_take_the_place_of_functions(pool):
    pathlib.Path("a b;.txt").write_text("1\n2\n")
    assert pool.submit(drover.shell("wc -l < {}"), pathlib.Path("a b;.txt")).result().stdout == "2\n"
    assert [record.stdout for record in pool.map(drover.shell("echo {2} {1}"), "ab", [1, 2])] == ["1 a\n", "2 b\n"]
    assert pool.submit(drover.shell("echo {x}"), x=pool.submit(abs, -5)).result().stdout == "5\n"
    assert pool.submit(drover.shell("echo alone")).result().stdout == "alone\n"
    assert [(record.state, record.exit_code) for record in pool.stream(drover.shell("exit {}"), [3])] == [("failed", 3)]
    with pytest.raises(drover.TaskError, match="missing.txt") as failure:
        pool.submit(drover.shell("cat {} | wc"), "missing.txt").result()
    assert failure.value.record.exit_code == 1


def test_a_standing_pool_serves_scripts_with_different_modules_of_one_name():
    assert run_command("serve", "--pool", "lab", "-j1", "--detach").returncode == 0
    script = """
        import sys, drover, helper
        with drover.connect("lab") as pool:
            data = pool.put(bytes(300_000))
            print(pool.submit(helper.f, data).result()[-3:], len(pool.submit(bytes, bytes(400_000)).result()))
    """
    try:
        for word in ("one", "two"):
            pathlib.Path("helper.py").write_text(f"def f(data): return data + b'{word}'")
            assert start_script(script).communicate() == (f"b'{word}' 400000\n", "")
        with drover.connect("lab") as pool:
            first, second = pool.submit(hold, "a"), pool.submit(note, "ran")
            until(first.running)
            assert second.cancel()
            release("a")
    finally:
        run_command("stop", "--pool", "lab")
    assert take_notes() == []


def test_progress_is_written_when_it_is_asked_for(capsys):
    with drover.Pool(1, progress=True) as pool:
        futures, printed = [pool.submit(hold, "a"), pool.submit(lambda: 1 / 0)], []
        until(lambda: printed.append(capsys.readouterr().err) or "calls" in "".join(printed))
        release("a")
    assert futures[1].exception() and "drover: 2/2 calls, 1 failed" in capsys.readouterr().err
