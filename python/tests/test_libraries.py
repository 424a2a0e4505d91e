"""Dask and Optuna take a pool as they take any Executor."""

import re
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path

import pytest

import drover

PAGE = (Path(__file__).parents[2] / "docs/python-libraries.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def pool():
    with drover.Pool(2) as pool:
        yield pool


def test_dask_computes_delayed_calls_arrays_and_bags(pool):
    pytest.importorskip("dask")
    np = pytest.importorskip("numpy")
    import dask.array
    import dask.bag

    where = dask.delayed(lambda: drover.context().worker)()
    total = dask.delayed(sum)([dask.delayed(lambda x: x * x)(x) for x in range(50)])
    assert dask.compute(where, total, scheduler=pool) == (pool.workers()[0].id, 40425)

    matrix = np.random.default_rng(0).integers(100, size=(400, 300))
    chunked = dask.array.from_array(matrix, chunks=(200, 150))
    assert np.array_equal((chunked.T @ chunked).compute(scheduler=pool), matrix.T @ matrix)

    residues = dask.bag.from_sequence(range(1000), npartitions=8).map(lambda x: x % 3).frequencies()
    with dask.config.set(scheduler=pool):
        assert dict(residues.compute()) == {0: 334, 1: 333, 2: 333}


def test_an_error_in_a_dask_graph_is_raised_as_its_class(pool):
    dask = pytest.importorskip("dask")
    with pytest.raises(ZeroDivisionError):
        dask.delayed(lambda x: 1 / x)(0).compute(scheduler=pool)
    assert dask.delayed(abs)(-1).compute(scheduler=pool) == 1


def test_optuna_is_told_of_every_trial_that_it_was_asked_for(pool):
    optuna = pytest.importorskip("optuna")

    def objective(x):
        if x < -8:
            raise optuna.TrialPruned()
        return (x - 2) ** 2

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    running = {}
    while running or len(study.trials) < 40:
        while len(running) < 2 and len(study.trials) < 40:
            trial = study.ask()
            running[pool.submit(objective, trial.suggest_float("x", -10, 10))] = trial
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            if isinstance(future.exception(), optuna.TrialPruned):
                study.tell(running.pop(future), state=optuna.trial.TrialState.PRUNED)
            else:
                study.tell(running.pop(future), future.result())
    expected = [(trial.params["x"] - 2) ** 2 if trial.params["x"] >= -8 else None for trial in study.trials]
    assert [trial.value for trial in study.trials] == expected
    assert None in expected and len(expected) == 40


@pytest.mark.parametrize("script, printed", EXAMPLES, ids=["scikit-learn", "dask", "optuna"])
def test_the_examples_in_the_manual_print_what_it_says(script, printed, needs):
    for package in re.findall(r"^(?:import|from) (\w+)", script, re.MULTILINE):
        pytest.importorskip(package)
    if "slurm" in script:
        needs("slurm")
    Path("example.py").write_text(script)
    ended = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, printed), ended.stderr
