"""Functions, values and exceptions on their way to a runner and back."""

import ctypes
import functools
import os
import pathlib
import sys
import threading
from concurrent.futures.process import BrokenProcessPool

import pytest
from support import hold, note, release, run_script, take_notes, until, until_started

import drover


@pytest.fixture
def pool():
    with drover.Pool(1) as opened:
        yield opened


@pytest.mark.oldest_python
def test_no_value_changes_on_its_way(pool):
    shared = [1]
    values = [
        *(0, -0.0, 1.0, True, None, 2**53 + 1, 10**400, 1e300, float("inf"), "", "é\u2028\0", "\ud83d\ude00", b"\xff"),
        *((1, 2), {1: 2}, {"$drover.pickle": "x"}, {"$drover.file": "0" * 20}, {"b": [1.0, {"a": None}], "a": 1}),
        *({3}, range(3), pathlib.Path("x"), "x" * 100_000, list(range(100_000)), [shared, shared]),
    ]
    for returned in (list(pool.map(lambda x: x, values)), [pool.submit(lambda x: x, x=x).result() for x in values]):
        assert repr(returned) == repr(values)
        assert returned[-1][0] is returned[-1][1]


def test_a_cached_property_is_computed_once_in_a_runner(pool):
    class Model:
        @functools.cached_property
        def table(self):
            return note("built")

        def __call__(self, x):
            return f"{self.table} {x}"

    assert list(pool.map(Model(), "ab")) == ["built a", "built b"]
    assert take_notes() == ["built"]


def test_arrays_and_frames_come_back_whole_and_writable_and_leave_no_files(pool):
    numpy, pandas = pytest.importorskip("numpy"), pytest.importorskip("pandas")
    array = numpy.random.default_rng(1).random((1000, 500))

    def double(given):
        given *= 2
        return given

    for given in (array, array.T, array[::2, ::3]):
        doubled = pool.submit(double, given).result()
        assert numpy.array_equal(doubled, 2 * given) and doubled.flags.writeable
    frame = pandas.DataFrame(array).set_axis(pandas.date_range("2020", periods=1000))
    assert pool.submit(double, frame).result().equals(2 * frame)
    home = os.environ["DROVER_HOME"]

    def list_large_files():
        pool.submit(abs, 1).result()
        paths = [
            os.path.join(folder, name) for folder, _, names in os.walk(home) for name in names if "values" in folder
        ]
        return [path for path in paths if os.path.exists(path) and os.path.getsize(path) > 100_000]

    until(lambda: not list_large_files())


def test_a_call_gets_its_function_and_arguments_as_they_were_at_submit():
    script = """
        import drover, support
        scale, table = 1, [1]
        def by_scale(x): return helper(x)
        def helper(x): return x * scale
        def by_table(x): return x * table[0]
        with drover.Pool(1) as pool:
            pool.submit(support.hold, "a")
            futures = []
            for scale in (2, 2, 3):
                table[0] = scale
                futures += [pool.submit(by_scale, 1), pool.submit(by_table, 10), pool.submit(sum, table)]
            support.release("a")
        print([future.result() for future in futures])
    """
    assert run_script(script) == "[2, 20, 2, 2, 20, 2, 3, 30, 3]\n"


class Counter:
    def __init__(self, size):
        self.weights, self.calls = bytes(size), 0

    def __setstate__(self, state):
        vars(self).update(state)
        note("loaded")

    def __call__(self):
        self.calls += 1
        return self.calls


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_callable_object_and_a_shared_value_are_loaded_once(pool, size):
    counter = Counter(size)
    assert [pool.submit(counter).result() for _ in range(4)] == [1, 2, 3, 4]
    assert take_notes() == ["loaded"]
    handle = pool.put(counter)
    assert list(pool.map(lambda held: len(held["deep"][0].weights), [{"deep": [handle]}] * 3)) == [size] * 3
    assert pool.submit(lambda: len(handle.weights)).result() == size
    assert take_notes() == ["loaded"]
    with drover.Pool(1) as other, pytest.raises(TypeError, match="its own pool"):
        other.submit(id, handle).result()


@pytest.mark.oldest_python
def test_the_scripts_own_classes_come_back_as_themselves():
    script = """
        import dataclasses, enum, pickle, drover
        unit = "m"
        class Kind(enum.Enum): A = 1
        @dataclasses.dataclass
        class Fit:
            kind: Kind
            def label(self): return unit
        class Diverged(ValueError):
            def __init__(self, step, loss):
                super().__init__(f"at step {step}")
                self.loss = loss
        def fit(fails):
            if fails: raise Diverged(3, 1.5)
            return pickle.loads(pickle.dumps(Fit(Kind.A)))
        with drover.Pool(1) as pool:
            result = pool.submit(fit, False).result()
            unit = "km"
            print(result == Fit(Kind.A), result.kind is Kind.A, result.label())
            try:
                pool.submit(fit, True).result()
            except Diverged as error:
                print(error, error.loss, "raise Diverged(3, 1.5)" in str(error.__cause__))
    """
    assert run_script(script) == "True True km\nat step 3 1.5 True\n"


def test_functions_see_the_globals_of_the_initializer():
    script = """
        import drover
        model, tables = None, {}
        def load(name):
            global model, late
            model, late, tables["t"] = name, "late", "table"
        def use(x): return f"{model} {late} {tables['t']} {x}"
        with drover.Pool(2, initializer=load, initargs=("model",)) as pool:
            print(pool.submit(use, 1).result(), pool.submit(lambda f: f(2), use).result(), model)
    """
    assert run_script(script) == "model late table 1 model late table 2 None\n"


def test_a_function_gets_its_classes_as_they_were_at_submit_or_as_the_initializer_left_them():
    script = """
        import drover
        class Config: rate = 0
        class Holder: model = None
        def load(): Holder.model = "loaded"
        def read(_): return Config.rate, Holder.model
        with drover.Pool(1, initializer=load) as pool:
            handle, seen = pool.put(Config()), []
            for Config.rate in (1, 2, 1, 2):
                seen.append(pool.submit(read, 0).result())
            print(*seen, pool.submit(lambda config: config.rate, handle).result())
    """
    assert run_script(script) == "(1, 'loaded') (2, 'loaded') " * 2 + "2\n"


@pytest.mark.oldest_python
def test_a_scripts_decorated_functions_work_and_its_random_numbers_differ_between_runners():
    script = """
        import functools, drover
        from random import random
        @functools.lru_cache(maxsize=None)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @functools.singledispatch
        def name(x): return "other"
        @name.register
        def _(x: int): return "int"
        with drover.Pool(2, name="job") as pool:
            print(pool.submit(fib, 80).result(), *pool.map(name, [1, "a"]))
            print(len({answer.result for answer in pool.broadcast(lambda: random(), scope="runner")}))
    """
    assert run_script(script) == "23416728348467685 int other\n2\n"


def test_calls_have_the_scripts_logging_and_arguments():
    script = """
        import logging, sys, drover
        logging.basicConfig(filename="my.log", level=logging.INFO, format="{levelname} {message}", style="{")
        log = logging.getLogger(__name__)
        with drover.Pool(1) as pool:
            pool.submit(lambda: log.info(sys.argv[1]) or log.debug("hidden")).result()
    """
    run_script(script, "word")
    assert pathlib.Path("my.log").read_text() == "INFO word\n"


def test_a_failed_initializer_breaks_the_pool():
    with drover.Pool(1, initializer=open, initargs=("no-such-model",)) as pool:
        with pytest.raises(BrokenProcessPool, match="FileNotFoundError.*no-such-model"):
            pool.submit(abs, 1).result()
        with pytest.raises(drover.BrokenPool):
            pool.submit(abs, 1)


@pytest.mark.oldest_python
def test_own_modules_travel_and_an_edit_arrives_only_with_a_reload():
    os.makedirs("study")
    pathlib.Path("study/__init__.py").touch()
    pathlib.Path("study/units.py").write_text("SCALE = 2")
    pathlib.Path("study/model.py").write_text("from .units import SCALE\ndef f(x): return SCALE * x")
    pathlib.Path("lazy.py").write_text("WORD = 'lazy'")
    script = """
        import importlib, os, pathlib, drover, study.model, study.units
        def late():
            import lazy
            return lazy.WORD
        with drover.Pool(1) as pool:
            first, second = pool.submit(study.model.f, 1), pool.submit(late)
            os.rename("study", "away"), os.remove("lazy.py")
            print(first.result(), second.result())
            os.rename("away", "study")
            pathlib.Path("study/units.py").write_text("SCALE = 30")
            print(pool.submit(study.model.f, 2).result())
            importlib.reload(study.units), importlib.reload(study.model)
            print(pool.submit(study.model.f, 2).result())
            pathlib.Path("lazy.py").write_text("WORD = 'imported'")
            import lazy
            print(pool.submit(late).result())
    """
    assert run_script(script) == "2 lazy\n4\n60\nimported\n"


def test_workers_need_neither_drover_nor_cloudpickle():
    pathlib.Path("bare").write_text(f'#!/bin/sh\nunset PYTHONPATH\nexec {sys.executable} -S "$@"\n')
    os.chmod("bare", 0o755)
    with drover.Pool(1, python="./bare") as pool:
        assert pool.submit(lambda: (sys.flags.no_site, drover.context().attempt)).result() == (1, 1)


def test_another_python_is_refused_with_both_versions():
    others = [os.environ.get(name, sys.executable) for name in ("DROVER_TEST_PYTHON", "DROVER_TEST_OLD_PYTHON")]
    others = [other for other in others if not os.path.samefile(other, sys.executable)]
    if not others:
        pytest.skip("DROVER_TEST_OLD_PYTHON names no Python of another version")
    with drover.Pool(1, python=others[0]) as pool:
        ours = "{}.{}".format(*sys.version_info)
        with pytest.raises(drover.BrokenPool, match=rf"under cpython {ours}, but .* is cpython 3\.\d+\. Give python="):
            pool.submit(abs, 1).result()


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def raise_with_lock():
    error = KeyError("kept")
    error.lock = threading.Lock()
    raise error


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        ((ctypes.string_at, 0), drover.TaskError, "SIGSEGV"),
        ((os._exit, 3), drover.TaskError, "exit code 3"),
        ((sys.exit, 4), SystemExit, "4"),
        ((threading.Lock,), TypeError, "result cannot be pickled"),
        ((id, threading.Lock()), TypeError, "an argument cannot be pickled"),
        ((threading.Lock().locked,), TypeError, "the function cannot be pickled"),
        ((id, Unloadable()), ValueError, "no number"),
        ((Unloadable,), ValueError, "no number"),
        ((raise_with_lock,), KeyError, "kept"),
        ((open, "missing.txt"), FileNotFoundError, "missing.txt"),
    ],
)
def test_a_bad_call_fails_alone(pool, call, kind, words):
    before = [pool.submit(abs, -number) for number in range(200)]
    bad = pool.submit(*call)
    after = [pool.submit(abs, -number) for number in range(200)]
    with pytest.raises(kind, match=words):
        bad.result()
    assert [future.result() for future in before + after] == [*range(200), *range(200)]


def test_prints_reach_stderr_while_the_call_runs_and_the_traceback_does_not(pool, capsys):
    def talk():
        os.write(1, "é".encode()[:1])
        os.write(1, "é\n".encode()[1:])
        hold("a")
        print("last", file=sys.stderr)
        raise ValueError("quiet")

    future, printed = pool.submit(talk), []
    until(lambda: printed.append(capsys.readouterr().err) or "".join(printed) == "é\n")
    release("a")
    assert isinstance(future.exception(), ValueError)
    assert capsys.readouterr() == ("", "last\n")


def test_a_timeout_ends_the_call_but_does_not_count_loading_its_function(pool):
    class SlowToLoad:
        def __reduce__(self):
            return hold, ("load", abs)

    future = pool.options(timeout=0.5).submit(SlowToLoad(), -1)
    until_started("load")
    with drover.Pool(1) as clock, pytest.raises(drover.TaskError, match="timed out"):
        clock.options(timeout=1).submit(hold, "never").result()
    release("load")
    assert future.result() == 1


def test_a_file_that_would_be_lost_breaks_the_pool_with_advice_in_python_terms(box):
    def save(number):
        with open("out.txt", "w") as file:
            print(number, file=file)

    (box / "in.txt").touch()
    advice = r"wrote out\.txt .*\n.* with return_ and a glob .* add discard_files\."
    with drover.Pool(1, file=["in.txt"]) as pool, pytest.raises(drover.BrokenPool, match=advice):
        pool.submit(save, 1).result()
    with drover.Pool(1, file=["in.txt"], discard_files=True) as pool:
        assert pool.submit(save, 1).result() is None
