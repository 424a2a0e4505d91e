"""A named pool gives back the calls that an earlier script finished, and never one that has changed."""

import json
import os
import pathlib

import pytest
from support import is_alive, run_command, run_script, start_script, take_notes, until, until_started

import drover


def test_a_killed_script_goes_on_from_its_results_and_checkpoints():
    script = """
        import sys, drover, support
        def work(x):
            context = drover.context()
            support.note(f"{x}:{context.resumed}")
            if x == 2 and context.resumed is None:
                context.checkpoint("half")
                support.hold("a")
            return bytes([x]) * 200_000
        with drover.Pool(1, name="job") as pool:
            print([result[-1] for result in pool.map(work, range(4))])
    """
    first = start_script(script)
    runner = until_started("a")
    first.kill()
    first.communicate()
    until(lambda: not is_alive(runner))
    assert take_notes() == ["0:None", "1:None", "2:None"]
    until(lambda: not os.listdir(os.path.join(os.environ["DROVER_HOME"], "pools")))
    assert (run_script(script), take_notes()) == ("[0, 1, 2, 3]\n", ["2:half", "3:None"])
    assert (run_script(script), take_notes()) == ("[0, 1, 2, 3]\n", [])


@pytest.mark.parametrize(("is_edited", "expected"), [(False, "old, resumed\n"), (True, "newer\n")])
def test_a_checkpoint_goes_when_a_file_that_the_call_reads_has_changed(is_edited, expected):
    script = """
        import os, pathlib, drover, support
        def train(path, log):
            context = drover.context()
            if context.resumed: return context.resumed + ", resumed"
            text = pathlib.Path(path).read_text()
            pathlib.Path(log).write_text("the call's own")
            context.checkpoint(text)
            return text if os.path.exists("a.started") else support.hold("a")
        with drover.Pool(1, name="job") as pool:
            print(pool.submit(train, "in.txt", "log.txt").result())
    """
    pathlib.Path("in.txt").write_text("old")
    pathlib.Path("log.txt").touch()
    first = start_script(script)
    until_started("a")
    first.kill()
    first.communicate()
    assert "run its script again" in run_command("status", "job").stdout
    if is_edited:
        pathlib.Path("in.txt").write_text("newer")
    assert run_script(script) == expected


SCRIPT = """
    import dataclasses, enum, pathlib, drover, helper, support
    RATE = 0.5
    class Mode(enum.Enum): FAST = 1
    @dataclasses.dataclass(frozen=True)
    class Config:
        tags: frozenset
        mode: Mode = Mode.FAST
        def scale(self): return 10
    def inner(x): return x + 1
    def make(offset):
        def work(config, data, path, earlier, default=7):
            support.note("work")
            return config, inner(offset) * RATE * config.scale() + helper.f() + len(data) + earlier + default
        return work
    with drover.Pool(1, name="job", initializer=abs, initargs=(-1,)) as pool:
        config = Config(frozenset({"a", "b", "c", "d"}))
        future = pool.submit(make(3), config, pool.put([0] * 4), pathlib.Path("data"), pool.submit(abs, -100))
        print(future.result()[0] == config, future.result()[1])
"""


def write_files():
    pathlib.Path("helper.py").write_text("import deep\ndef f(): return deep.X")
    pathlib.Path("deep.py").write_text("X = 1000")
    pathlib.Path("data").write_text("first")


@pytest.mark.oldest_python
def test_a_call_is_recognized_whatever_the_hash_seed_the_lines_and_the_file():
    write_files()
    assert (run_script(SCRIPT, PYTHONHASHSEED="1"), take_notes()) == ("True 1131.0\n", ["work"])
    moved = SCRIPT.replace("    RATE =", "    # A comment.\n    UNUSED = 1\n    RATE =")
    assert (run_script(moved, file="other.py", PYTHONHASHSEED="2"), take_notes()) == ("True 1131.0\n", [])


def test_any_change_runs_the_call_again():
    write_files()
    run_script(SCRIPT)
    take_notes()
    for before, after, result in [
        ("RATE = 0.5", "RATE = 1.5", 1171.0),
        ("return x + 1", "return x + 3", 1141.0),
        ("return 10", "return 20", 1151.0),
        ("make(3)", "make(5)", 1141.0),
        ("default=7", "default=8", 1132.0),
        ("[0] * 4", "[0] * 5", 1132.0),
        ("-100", "-200", 1231.0),
        ('"d"', '"e"', 1131.0),
        ("FAST = 1", "FAST = 2", 1131.0),
        ("(-1,)", "(-2,)", 1131.0),
    ]:
        assert (after, run_script(SCRIPT.replace(before, after)), take_notes()) == (after, f"True {result}\n", ["work"])
    assert (run_script(SCRIPT), take_notes()) == ("True 1131.0\n", [])
    pathlib.Path("data").write_text("second")
    assert (run_script(SCRIPT), take_notes()) == ("True 1131.0\n", ["work"])
    pathlib.Path("deep.py").write_text("X = 2000")
    assert (run_script(SCRIPT), take_notes()) == ("True 2131.0\n", ["work"])


def test_an_edit_is_noticed_in_a_module_that_is_reached_through_its_package_or_by_a_computed_name():
    os.mkdir("study")
    pathlib.Path("study/__init__.py").touch()
    script = """
        import importlib, drover, study.fit
        def load(name): return importlib.import_module(name).X
        with drover.Pool(1, name="job") as pool:
            print(pool.submit(lambda: study.fit.X).result(), pool.submit(load, "plugin").result())
    """
    for value in "12":
        pathlib.Path("study/fit.py").write_text(f"X = {value}")
        pathlib.Path("plugin.py").write_text(f"X = {value}")
        assert run_script(script) == f"{value} {value}\n"


def test_a_file_counts_however_a_call_names_it_and_whenever_it_changes():
    script = """
        import functools, pathlib, sys, drover, support
        def read(path): return pathlib.Path(path).read_text()
        def write(path, text):
            pathlib.Path(path).write_text(text)
            return path
        def log(number):
            with open("calls.log", "a") as file: print(support.note(number), file=file)
        many = [f"many/{number}.txt" for number in range(400)]
        pathlib.Path("many").mkdir(exist_ok=True)
        for path in ["made.txt", "calls.log", *many]:
            pathlib.Path(path).exists() or write(path, "")
        with drover.Pool(1, name="job") as pool:
            list(pool.map(log, range(4)))
            for path in ("late.txt", "word", many[-1]): write(path, sys.argv[1])
            print(*(future.result() for future in [
                pool.submit(read, "late.txt"),
                pool.submit(read, "word"),
                pool.submit(read, pool.put("late.txt")),
                pool.submit(functools.partial(read, "late.txt")),
                pool.submit(lambda: read("late.txt")),
                pool.submit(lambda paths: read(paths[-1]), many),
                pool.submit(read, pool.submit(write, "made.txt", sys.argv[1])),
            ]))
    """
    assert (run_script(script, "old").split(), take_notes()) == (["old"] * 7, ["0", "1", "2", "3"])
    assert (run_script(script, "newer").split(), take_notes()) == (["newer"] * 7, [])


def test_linked_objects_are_recognized_and_the_script_is_told_what_is_stored():
    script = """
        import drover, support
        class Node:
            def __init__(self): self.neighbours = []
        nodes = [Node() for _ in range(100)]
        for one, other in zip(nodes, nodes[1:]):
            one.neighbours.append(other), other.neighbours.append(one)
        with drover.Pool(1, name="job") as pool:
            pool.submit(lambda node: support.note("ran"), nodes[0]).result()
    """
    assert (run_script(script), take_notes()) == ("", ["ran"])
    assert (start_script(script).communicate(), take_notes()) == (("", "drover: run job: 1 result stored\n"), [])


def test_equal_calls_count_one_by_one_and_lookalikes_are_told_apart():
    def sample(count):
        with drover.Pool(2, name="job") as pool:
            drawn = [pool.submit(os.urandom, 8).result() for _ in range(count)]
            return drawn, list(pool.map(repr, [1, 1.0, True, "1", (1,), [1]][:: count - 2]))

    (first, shown), (second, shown_again) = sample(1), sample(3)
    assert second[:1] == first and len(set(second)) == 3
    assert shown[::-1] == shown_again == ["1", "1.0", "True", "'1'", "(1,)", "[1]"]


def test_arrays_and_frames_are_recognized_by_their_content():
    pytest.importorskip("pandas")
    script = """
        import sys, numpy, pandas, drover, support
        array = numpy.zeros(1_000_000)
        array[500_000] = sys.argv[1]
        frame = pandas.DataFrame({"x": array[499_999:500_002], "s": ["a", "b", None]})
        with drover.Pool(1, name="job") as pool:
            print(*pool.map(lambda data: support.note("ran") and float(numpy.sum(data)), [array, frame.x]),
                  pool.submit(lambda data: support.note("ran") and data.x.sum(), frame).result())
    """
    outcomes = [(run_script(script, value), len(take_notes())) for value in "112"]
    assert outcomes == [("1.0 1.0 1.0\n", 3), ("1.0 1.0 1.0\n", 0), ("2.0 2.0 2.0\n", 3)]


def test_the_commands_show_descriptions_and_results_gives_values():
    pytest.importorskip("pandas")
    run_script("""
        import numpy, drover
        class Model:
            def predict(self): return 42
        def fit(depth, state):
            return {"score": 1 / depth, "depth": depth} if depth < 2 else {"model": Model(), "w": numpy.ones(50_000)}
        with drover.Pool(1, name="sweep") as pool:
            for depth in range(3):
                pool.submit(fit, depth=depth, state="s")
    """)
    shown = [json.loads(line) for line in run_command("results", "sweep", "--format", "jsonl").stdout.splitlines()]
    assert [record["input"] for record in shown] == [f"fit(depth={depth}, state='s')" for depth in range(3)]
    assert shown[1]["result"] == {"score": 1.0, "depth": 1}
    assert shown[2]["result"]["w"] == "<ndarray of shape (50000,)>"
    assert "run the script again" in run_command("explain", "sweep").stdout
    assert "when its script does" in run_command("explain", "sweep", "--task", "1").stdout
    assert "Run the script again" in run_command("resume", "sweep", "--failed").stderr
    records = drover.results("sweep")
    assert isinstance(records[0].exception, ZeroDivisionError)
    assert (records[2].result["model"].predict(), records[2].result["w"].sum()) == (42, 50_000)
    table = records.to_pandas()
    assert list(table.columns[:7]) == ["task", "depth", "input.state", "score", "result.depth", "model", "w"]
    assert (list(table.depth), list(table.state), table.score[1]) == ([0, 1, 2], ["failed", "done", "done"], 1.0)


def test_numpy_numbers_in_a_result_are_columns_on_the_command_line():
    pytest.importorskip("numpy")
    run_script("""
        import dataclasses, numpy, drover
        @dataclasses.dataclass
        class Fit:
            rmse: float
            n: int
            w: object
            login: str = dataclasses.field(default="hunter2", repr=False)
        def fit(alpha, kind):
            return kind(rmse=numpy.sqrt(alpha), n=numpy.int64(2**60), w=(numpy.True_, numpy.ones(int(alpha) ** 4)))
        with drover.Pool(1, name="search") as pool:
            for alpha, kind in zip(numpy.array([4.0, 16.0]), [dict, Fit]):
                pool.submit(fit, alpha, kind)
    """)
    assert run_command("results", "search", "--columns", "rmse,n,w").stdout.splitlines() == [
        "rmse,n,w",
        '2,1152921504606846976,"[true,""<ndarray of shape (256,)>""]"',
        '4,1152921504606846976,"[true,""<ndarray of shape (65536,)>""]"',
    ]
    assert run_command("results", "search", "--columns", "input").stdout.splitlines()[1].startswith('"fit(4.0, ')
    assert "hunter2" not in run_command("results", "search").stdout
    assert type(drover.results("search")[0].result["rmse"]).__name__ == "float64"


def test_long_strings_in_a_result_do_not_hide_its_other_columns():
    run_script("""
        import collections, drover
        Fit = collections.namedtuple("Fit", "score notes")
        with drover.Pool(1, name="long") as pool:
            pool.submit(Fit, 5, ["é" * 900] * 4)
    """)
    assert run_command("results", "long", "--columns", "score").stdout == "score\n5\n"


def test_results_reads_a_run_of_the_command_line():
    pytest.importorskip("pandas")
    pathlib.Path("t.csv").write_text("a,b\n1,x\n2,y\n")
    run_command("run", "--table", "t.csv", "echo {b}{a}")
    table = drover.results().to_pandas()
    assert (list(table.a), list(table.stdout), list(table.exit_code)) == (["1", "2"], ["x1\n", "y2\n"], [0, 0])
    with pytest.raises(drover.DroverError, match="nothing"):
        drover.results("nothing")
