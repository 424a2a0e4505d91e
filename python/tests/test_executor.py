"""The pool as an Executor: cancelling, shutting down, threads, asyncio, signals and the end of the script."""

import asyncio
import os
import signal
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, TimeoutError, wait

import pytest
from support import hold, is_alive, note, release, run_script, start_script, take_notes, until, until_started

import drover


def test_a_call_can_be_cancelled_exactly_until_it_starts():
    with drover.Pool(1) as pool:
        # After fast calls, the worker is sent many ahead of time.
        assert list(pool.map(abs, range(-2000, 0))) == list(range(2000, 0, -1))
        first = pool.submit(hold, "a", "held")
        rest = [pool.submit(note, str(number)) for number in range(20)]
        until_started("a")
        assert (first.cancel(), first.running()) == (False, True)
        assert [future.cancel() for future in rest[:19]] == [True] * 19
        assert wait(rest[:19], timeout=0).not_done == set()
        release("a")
        assert (first.result(), rest[19].result(), rest[19].cancel()) == ("held", "19", False)
    assert take_notes() == ["19"]


def test_running_becomes_true_by_itself():
    with drover.Pool(1) as pool:
        first, second = pool.submit(hold, "a"), pool.submit(abs, 1)
        until(first.running)
        assert not second.running()
        release("a")


def test_shutdown_cancels_a_large_backlog_and_lets_the_running_call_finish():
    pool = drover.Pool(1)
    first = pool.submit(hold, "a", "held")
    rest = [pool.submit(note, "ran") for _ in range(30_000)]
    until_started("a")
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in rest)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)
    release("a")
    pool.shutdown()
    assert (first.result(timeout=0), take_notes()) == ("held", [])


def test_a_map_that_times_out_cancels_the_rest():
    with drover.Pool(1) as pool:
        results = pool.map(hold, ["a", "b"], timeout=0)
        until_started("a")
        with pytest.raises(TimeoutError):
            next(results)
        release("a")
    assert not os.path.exists("b.started")


def test_a_map_with_a_buffer_reads_its_inputs_as_it_goes():
    inputs = iter(range(100))
    with drover.Pool(2) as pool:
        results = pool.map(abs, inputs, buffersize=3)
        assert (next(results), next(inputs)) == (0, 4)


def test_threads_callbacks_and_asyncio_share_a_pool():
    async def gather(pool):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, pow, number, 2) for number in range(50)))

    with drover.Pool(2) as pool, ThreadPoolExecutor(8) as threads:
        sums = threads.map(lambda base: sum(pool.map(lambda x: x + base, range(100))), range(16))
        assert list(sums) == [4950 + 100 * base for base in range(16)]
        assert asyncio.run(gather(pool)) == [number**2 for number in range(50)]
        chained = Future()
        held = pool.submit(hold, "a", 3)
        held.add_done_callback(
            lambda done: pool.submit(pow, done.result(), 3).add_done_callback(lambda last: chained.set_result(last))
        )
        release("a")
        assert chained.result().result() == 27


def test_max_workers_holds_when_the_sites_have_more_slots():
    with drover.Pool(2, workers=1, slots=4) as pool:
        futures = [pool.submit(hold, name) for name in "abc"]
        until(lambda: futures[0].running() and futures[1].running())
        assert not os.path.exists("c.started")
        release("a")
        until_started("c")
        release("b")
        release("c")


def test_a_pool_that_is_dropped_finishes_its_calls_and_goes():
    before = threading.active_count()
    future = drover.Pool(1).options(retries=1).submit(hold, "a", "held")
    runner = until_started("a")
    release("a")
    assert future.result() == "held"
    until(lambda: not is_alive(runner) and threading.active_count() == before)


def test_a_script_that_ends_waits_for_its_calls():
    script = """
        import drover, support
        pool = drover.Pool(1)
        pool.submit(support.note, pool.submit(str, 5)).add_done_callback(lambda done: print(done.result()))
    """
    assert (run_script(script), take_notes()) == ("5\n", ["5"])


def test_ctrl_c_interrupts_the_wait_and_leaves_the_pool_usable():
    script = start_script("""
        import drover, support
        with drover.Pool(1) as pool:
            try:
                list(pool.map(support.hold, ["a", "b"]))
            except KeyboardInterrupt:
                print(pool.submit(abs, -3).result())
            pool.submit(support.hold, "c").result()
    """)
    until_started("a")
    os.killpg(script.pid, signal.SIGINT)
    runner = until_started("c")
    os.killpg(script.pid, signal.SIGINT)
    stdout, stderr = script.communicate()
    assert (stdout, stderr.splitlines()[-1], script.returncode) == ("3\n", "KeyboardInterrupt", -signal.SIGINT)
    assert not is_alive(runner) and not os.path.exists("b.started")


def test_a_killed_script_leaves_nothing_although_a_fork_of_it_lives_on():
    script = start_script("""
        import os, drover, support
        pool = drover.Pool(1)
        future = pool.submit(support.hold, "a")
        if os.fork() == 0:
            support.hold("fork")
            os._exit(0)
        future.result()
    """)
    runner, _ = until_started("a"), until_started("fork")
    script.kill()
    until(lambda: not is_alive(runner) and not os.listdir(os.path.join(os.environ["DROVER_HOME"], "pools")))
    release("fork")
    script.communicate()


def test_the_death_of_drover_fails_the_calls():
    with drover.Pool(1) as pool:
        future = pool.submit(hold, "a")
        runner = until_started("a")
        pool._session.connection._child.kill()
        assert isinstance(future.exception(), drover.BrokenPool)
        with pytest.raises(drover.BrokenPool):
            pool.submit(abs, 1).result()
    until(lambda: not is_alive(runner))


def test_futures_as_arguments_are_dependencies():
    with drover.Pool(2) as pool:
        held, outside = pool.submit(hold, "a", 2), Future()
        total = pool.submit(lambda parts, extra: sum(parts["all"]) + extra, {"all": [held, held]}, extra=outside)
        broken = chain = pool.submit(lambda x: 1 / (x - 2), held)
        for _ in range(3000):
            chain = pool.submit(abs, chain)
        unwanted = pool.submit(note, held)
        after_unwanted = pool.submit(note, unwanted)
        assert unwanted.cancel()
        release("a")
        outside.set_result(10)
        assert total.result() == 14
        assert isinstance(chain.exception(), ZeroDivisionError) and chain.exception() is broken.exception()
        with pytest.raises(CancelledError):
            after_unwanted.result()
        with pytest.raises(TypeError, match="holds a future"):
            pool.submit(lambda: held.result()).result()
    assert take_notes() == []


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"max_workers": 0}, ValueError, "greater than 0"),
        ({"retrys": 2}, TypeError, "did you mean 'retries'"),
        ({"retry_delay": "soon"}, ValueError, "retry_delay"),
        ({"on": "slurn"}, ValueError, "Did you mean slurm"),
        ({"name": "a/b"}, ValueError, "name"),
        ({"initializer": threading.Lock().acquire}, TypeError, "the initializer cannot be pickled"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, kind, words):
    with pytest.raises(kind, match=words):
        drover.Pool(**options)
