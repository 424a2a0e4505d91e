import multiprocessing
import os
import signal
import threading
from pathlib import Path

import pytest
from support import hold, is_alive, release, run_script, start_script, until, until_started

import drover

joblib = pytest.importorskip("joblib")
np = pytest.importorskip("numpy")
pytest.importorskip("drover.joblib")
Parallel, delayed = joblib.Parallel, joblib.delayed


@pytest.fixture
def pool():
    with drover.Pool(3) as pool, joblib.parallel_config(backend="drover", pool=pool):
        yield pool


def until_killed(name):
    pid = until_started(name)
    until(lambda: not is_alive(pid))


def list_puts(monkeypatch):
    shapes, put = [], drover.Pool.put
    monkeypatch.setattr(drover.Pool, "put", lambda self, value: shapes.append(value.shape) or put(self, value))
    return shapes


def test_results_come_in_order_from_the_pool(pool):
    results = Parallel()(delayed(lambda x: (x * x, drover.context().worker))(x) for x in range(2000))
    assert results == [(x * x, pool.workers()[0].id) for x in range(2000)]


def test_n_jobs_counts_the_planned_slots(pool):
    assert [joblib.effective_n_jobs(n) for n in (-1, None, -2, -9, 5)] == [3, 3, 2, 1, 5]
    assert Parallel(n_jobs=1)([delayed(os.getpid)()]) == [os.getpid()]
    with pytest.raises(ValueError, match="no meaning"):
        Parallel(n_jobs=0)([])


def test_a_pool_of_one_slot_is_used():
    with drover.Pool(1) as pool, joblib.parallel_config(backend="drover", pool=pool):
        assert Parallel(n_jobs=-1)([delayed(os.getpid)()]) != [os.getpid()]


def test_no_more_than_n_jobs_are_with_the_pool_at_once(pool, monkeypatch):
    futures, widths, submit = [], [], drover.Pool.submit

    def count(self, *args):
        futures.append(submit(self, *args))
        widths.append(sum(not future.done() for future in futures))
        return futures[-1]

    monkeypatch.setattr(drover.Pool, "submit", count)
    assert Parallel(n_jobs=2, batch_size=1, pre_dispatch="all")(delayed(abs)(-x) for x in range(20)) == [*range(20)]
    assert max(widths) == 2


def test_without_a_pool_it_opens_one_and_leaves_no_process():
    def meet(x):
        Path(f"at-{x}").touch()
        until(lambda: len(list(Path().glob("at-*"))) == 5)
        return x

    assert Parallel(n_jobs=5, backend="drover")(delayed(meet)(x) for x in range(5)) == [*range(5)]
    with joblib.parallel_config(backend="drover", slots=3, env={"A": "b"}):
        assert joblib.effective_n_jobs() == 3
        assert Parallel()([delayed(os.getenv)("A")]) == ["b"]


def test_an_error_is_raised_as_its_class_and_kills_the_other_batches(pool):
    class Refusal(Exception):
        pass

    def refuse():
        until_started("hung")
        raise Refusal("no")

    bystander = pool.submit(hold, "other", "spared")
    with Parallel() as parallel:
        with pytest.raises(Refusal) as caught:
            parallel([delayed(hold)("hung"), delayed(refuse)()])
        assert "in refuse" in str(caught.value.__cause__)
        until_killed("hung")
        assert parallel(delayed(abs)(x) for x in (-1, -2)) == [1, 2]
    release("other")
    assert bystander.result() == "spared"


def test_a_crash_or_an_unpicklable_argument_fails_the_call(pool):
    with pytest.raises(drover.TaskError, match="SIGKILL"):
        Parallel()([delayed(lambda: os.kill(os.getpid(), 9))()])
    with pytest.raises(TypeError, match="cannot be pickled"):
        Parallel(batch_size=1)(delayed(str)(threading.Lock() if x == 40 else x) for x in range(50))


def test_a_pool_that_is_shut_down_meanwhile_fails_the_call(pool):
    def inputs():
        yield from range(30)
        pool.shutdown(wait=False)
        yield from range(30)

    with pytest.raises(RuntimeError, match="after shutdown"):
        Parallel(batch_size=1)(delayed(abs)(x) for x in inputs())


def test_the_inputs_may_wait_for_the_pool_and_submitting_may_wait_for_disk_room(pool, monkeypatch):
    assert Parallel(batch_size=1)(delayed(abs)(pool.submit(int, -x).result()) for x in range(20)) == [*range(20)]
    monkeypatch.setattr("drover._session._MAX_WAITING_BYTES", 1)
    assert Parallel(pre_dispatch="all")(delayed(len)(bytes(10**5)) for _ in range(40)) == [10**5] * 40


def test_ctrl_c_kills_the_batches_and_leaves_the_pool_usable():
    script = start_script("""
        import drover.joblib, joblib, support

        with drover.Pool(2) as pool, joblib.parallel_config(backend="drover", pool=pool):
            try:
                joblib.Parallel()(joblib.delayed(support.hold)(name) for name in "abcdef")
            except KeyboardInterrupt:
                print(joblib.Parallel()([joblib.delayed(abs)(-1)]))
    """)
    until_started("b")
    os.killpg(script.pid, signal.SIGINT)
    assert script.communicate()[0] == "[1]\n"


def test_a_timeout_kills_the_batches(pool):
    results = Parallel(timeout=0.1, return_as="generator")([delayed(hold)("hung")])
    until_started("hung")
    with pytest.raises(multiprocessing.TimeoutError):
        next(results)
    until_killed("hung")


@pytest.mark.filterwarnings("ignore:.*cancelled")
def test_generators_yield_early_and_closing_one_spares_another(pool):
    first = Parallel(return_as="generator_unordered")([delayed(hold)("hung"), delayed(abs)(-1)])
    second = Parallel(return_as="generator")([delayed(abs)(-2), delayed(hold)("other", 3)])
    assert (next(first), next(second)) == (1, 2)
    until_started("hung")
    first.close()
    until_killed("hung")
    release("other")
    assert list(second) == [3]


def test_nested_loops_use_threads_and_then_none(pool):
    def nest(depth):
        name = type(joblib.parallel.get_active_backend()[0]).__name__
        return [name] + (Parallel(n_jobs=2)([delayed(nest)(depth - 1)])[0] if depth else [])

    assert Parallel()([delayed(nest)(1)]) == [["ThreadingBackend", "SequentialBackend"]]


def test_numerical_libraries_get_one_thread_unless_they_are_given_more(pool, monkeypatch):
    def read(pool, **config):
        with joblib.parallel_config(backend="drover", pool=pool, **config):
            return Parallel()(delayed(os.getenv)(name) for name in ("OMP_NUM_THREADS", "A"))

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert read(pool.options(env={"A": "b"})) == ["1", "b"]
    assert read(pool, inner_max_num_threads=4) == ["4", None]
    assert read(pool, cpus=2) == ["2", None]
    assert read(pool, env={"OMP_NUM_THREADS": 5}) == ["5", None]


def test_a_large_array_is_put_once_for_each_call_wherever_it_is(pool, monkeypatch):
    pd = pytest.importorskip("pandas")
    puts = list_puts(monkeypatch)
    big, frame = np.ones(200_000), pd.DataFrame(np.ones((100_000, 3)))
    with Parallel(batch_size=1) as parallel:
        add = delayed(lambda nested, small: nested["a"][0].sum() + frame.sum().sum() + small.sum())
        assert parallel(add({"a": [big]}, np.ones(x)) for x in range(12)) == [500_000 + x for x in range(12)]
        assert sorted(puts) == [(3, 100_000), (200_000,)]
        big[:] = 2
        assert parallel([delayed(np.sum)(big)]) == [400_000]


def test_a_sparse_matrix_is_put_once(pool, monkeypatch):
    matrix = pytest.importorskip("scipy.sparse").csr_matrix(np.ones((400, 400)))
    puts = list_puts(monkeypatch)
    assert Parallel(batch_size=1)(delayed(np.sum)(matrix) for _ in range(8)) == [160_000] * 8
    assert puts == [(160_000,)]


def test_no_batch_changes_a_shared_array_for_another(pool):
    def spoil(array):
        array += 1
        return array[0]

    big = np.zeros(200_000)
    with pytest.raises(ValueError, match="read-only"):
        Parallel()([delayed(spoil)(big)])
    for settings in ({"mmap_mode": "c"}, {"max_nbytes": None}):
        assert Parallel(batch_size=1, **settings)(delayed(spoil)(big) for _ in range(12)) == [1] * 12


def test_arrays_that_only_one_batch_has_are_not_kept(pool):
    def count_kept(array):
        return array[0], len(drover._pickling.resolver.caller._shared)

    results = Parallel(batch_size=1)(delayed(count_kept)(np.full(200_000, x)) for x in range(30))
    assert results == [(x, 0) for x in range(30)]


def test_tasks_write_to_a_memory_map(pool):
    output = np.memmap("output", dtype=int, shape=6, mode="w+")
    Parallel()(delayed(lambda part, x: part.fill(x))(output[2 * x : 2 * x + 2], x) for x in range(3))
    assert output.tolist() == [0, 0, 1, 1, 2, 2]


def build_search():
    pytest.importorskip("sklearn")
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer
    from sklearn.tree import DecisionTreeClassifier

    def first_columns(rows):
        with open("transforms", "a") as log:
            print(os.getenv("DROVER_SITE"), file=log)
        return rows[:, :8]

    model = make_pipeline(FunctionTransformer(first_columns), DecisionTreeClassifier(random_state=0))
    search = GridSearchCV(model, {"decisiontreeclassifier__max_depth": [1, 3, 6]}, cv=3, refit=False)
    rows, labels = make_classification(2000, 80, shuffle=False, random_state=0)
    return lambda: search.fit(rows, labels).cv_results_["mean_test_score"].tolist()


@pytest.mark.parametrize("site", ["local", "slurm"])
def test_a_grid_search_scores_as_it_does_serially(site, needs, monkeypatch):
    if site == "slurm":
        needs("slurm")
    score, puts = build_search(), list_puts(monkeypatch)
    serial = score()
    os.remove("transforms")
    with drover.Pool(2, on=site) as pool, joblib.parallel_config(backend="drover", pool=pool):
        assert score() == serial
    assert len(set(serial)) == 3
    assert Path("transforms").read_text().split() == [site] * 18
    assert puts == [(2000, 80)]


def test_a_named_pool_does_not_repeat_the_fits_of_a_search():
    pytest.importorskip("sklearn")
    script = """
        import drover, joblib
        from test_joblib import build_search

        with drover.Pool(2, name="search") as pool, joblib.parallel_config(backend="drover", pool=pool):
            print(build_search()())
    """
    scores = [run_script(script, PYTHONHASHSEED=seed) for seed in "12"]
    assert scores[0] == scores[1]
    assert Path("transforms").read_text().split() == ["local"] * 18
