"""The examples that port other tools' patterns, and what else a script needs of real sites."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_command, run_script, start_script, take_notes, until, until_started

ROOT = Path(__file__).parents[2]


def copy_example(name):
    shutil.copytree(ROOT / "examples" / name, ".", dirs_exist_ok=True)


def run(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_program(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


def list_jobs(*listing):
    """Gives the lines of a batch system's listing that are about this test's pilots."""
    return [line for line in run(*listing).splitlines() if os.environ["DROVER_HOME"] in line]


@pytest.fixture
def htcondor(needs):
    needs("htcondor")
    yield
    ours = f'regexp("^{os.environ["DROVER_HOME"]}/", Cmd)'
    subprocess.run(["condor_rm", "-constraint", ours], capture_output=True)


@pytest.fixture
def redis():
    """Gives the port of a Redis of the test's own."""
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    words = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        assert any("ready to accept" in line.lower() for line in server.stdout)
        yield port
        server.kill()


@pytest.fixture
def histograms():
    """Writes the example's data, and gives a serial computation of a cut's histogram."""
    numpy = pytest.importorskip("numpy")
    copy_example("histograms")
    run(sys.executable, "generate.py")
    events = numpy.concatenate([numpy.load(path) for path in Path("data").iterdir()])
    return lambda cut: numpy.histogram(events["mass"][events["momentum"] > cut], 50, (50, 150))[0].tolist()


def analyse(*words):
    """Gives the number of chunks that each pass has read."""
    return [int(line.split()[-4]) for line in run(sys.executable, "analyse.py", *words).splitlines()]


def read_histogram(cut):
    return [int(count) for count in Path(f"mass{cut}.txt").read_text().split()]


def test_histograms_on_htcondor_through_redis(htcondor, redis, histograms):
    # Each slot has a cache of its own, so only affinity keeps the second pass from reading.
    Path("drover.toml").write_text('[sites.one]\ntype = "htcondor"\nworkers = 1\nslots = 2\n')
    assert analyse("--on", "one", "--connect", f"redis://127.0.0.1:{redis}") == [16, 0]
    assert [read_histogram(0), read_histogram(40)] == [histograms(0), histograms(40)]
    assert "cmdstat_rpush" in run("redis-cli", "-h", "127.0.0.1", "-p", redis, "info", "commandstats")


def test_a_later_script_finds_the_caches_of_a_standing_pool(htcondor, redis, histograms):
    site = ["--on", "htcondor", "--workers", "1", "--connect", f"redis://127.0.0.1:{redis}"]
    assert run_command("serve", "--pool", "lab", *site, "--detach").returncode == 0
    try:
        assert analyse("--pool", "lab", "0") == [16]
        # The files keep their sizes and times, but a pass that read them would now find other events.
        paths = sorted(Path("data").iterdir())
        for path in paths:
            before = path.stat()
            path.write_bytes(path.read_bytes()[:1024].ljust(before.st_size, b"\0"))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert analyse("--pool", "lab", "20", "30") == [0, 0]
        assert [read_histogram(20), read_histogram(30)] == [histograms(20), histograms(30)]
        paths[0].touch()
        assert analyse("--pool", "lab", "20") == [4]
        assert sum(read_histogram(20)) < sum(histograms(20))
    finally:
        run_command("stop", "--pool", "lab")


def test_mersenne_tests_resume_on_other_pbs_pilots(box, monkeypatch):
    for program in ("qsub", "qstat", "qdel", "qselect"):
        stand_in = ROOT / "test/support/batch/pbs.mjs"
        write_program(f"bin/{program}", f'exec {shutil.which("node")} {stand_in} pbs {program} "$@"')
    monkeypatch.setenv("PATH", f"{box}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("TEST_BOX", str(box))
    # Each pilot leaves after one attempt, so a suspended task can go on only in another.
    Path("drover.toml").write_text('[sites.brief]\ntype = "pbs"\ntasks_per_worker = 1\n')
    copy_example("mersenne")

    def is_prime(p):
        residue = 4
        for _ in range(p - 2):
            residue = (residue**2 - 2) % (2**p - 1)
        return residue == 0

    found, attempts = run(sys.executable, "search.py", "--on", "brief", "--below", "24", "--steps", "6").splitlines()
    assert found.split() == [str(p) for p in range(3, 24, 2) if is_prime(p)]
    assert attempts == "2**19 - 1 took 3 attempts"

    def list_states():
        return [json.loads(path.read_text())["state"] for path in Path("batch").glob("*.job")]

    # There are eight tasks. One stops once, and two stop twice.
    assert len(list_states()) >= 13
    until(lambda: set(list_states()) == {"ended"})


def test_a_sweep_on_htcondor_is_killed_and_run_again(box, htcondor):
    pandas = pytest.importorskip("pandas")
    copy_example("sweep")
    os.rename("sim", "real-sim")
    # The last six calls wait until the test lets them go.
    wait = f"until [ -e {box}/go ]; do sleep 0.05; done"
    write_program("sim", f'case $1 in 3.7|4.0) {wait};; esac\necho $1/$2 >> {box}/notes\nexec {box}/real-sim "$@"')
    words = [sys.executable, "sweep.py", "--on", "htcondor"]

    def count_done():
        return json.loads(run_command("status", "--json", "lyapunov").stdout or "{}").get("tasks", {}).get("done")

    with subprocess.Popen(words) as script:
        try:
            until(lambda: count_done() == 6 or script.poll() is not None)
        finally:
            script.kill()
    until(lambda: not list_jobs("condor_q", "-af", "Cmd"))
    grid = [(alpha, seed) for alpha in (3.2, 3.5, 3.7, 4.0) for seed in (1, 2, 3)]
    assert take_notes() == [f"{alpha}/{seed}" for alpha, seed in grid[:6]]

    Path("go").touch()
    run(*words)
    assert take_notes() == [f"{alpha}/{seed}" for alpha, seed in grid[6:]]
    table = pandas.read_csv("lyapunov.csv")
    assert set(table["site"]) == {"htcondor"}
    line = "alpha={alpha:<4} seed={seed} exponent={exponent:6.3f} {regime}\n"
    serial = [run("./real-sim", str(alpha), str(seed)) for alpha, seed in grid]
    assert [line.format(**row) for row in table.to_dict("records")] == serial


def test_the_sweep_runs_again_when_its_program_has_changed():
    pandas = pytest.importorskip("pandas")
    copy_example("sweep")
    for exponent in (1, 22):
        write_program("sim", f"echo exponent={exponent} chaotic")
        run(sys.executable, "sweep.py")
        assert pandas.read_csv("lyapunov.csv")["exponent"].tolist() == [exponent] * 12


@pytest.mark.parametrize("name", [None, "kept"])
def test_a_script_that_is_killed_leaves_no_slurm_job(needs, name):
    needs("slurm")
    # One site's pilot runs, and the other's never leaves the queue.
    Path("drover.toml").write_text('[sites.stuck]\ntype = "slurm"\nqueue = "never"\n')
    source = f"""
        import drover, support
        with drover.Pool(on=["slurm", "stuck"], workers=1, name={name!r}) as pool:
            list(pool.map(support.hold, "abc"))
    """

    def list_ours():
        return [line.split()[:2] for line in list_jobs("squeue", "-h", "-t", "PD,R,CF,CG", "-o", "%t %i %o")]

    with start_script(source) as script, contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: [run("scancel", job) for _, job in list_ours()])
        cleanup.callback(script.kill)
        until_started("a")
        until(lambda: sorted(state for state, _ in list_ours()) == ["PD", "R"])
        script.kill()
        until(lambda: not list_ours())


def test_the_scripts_modules_reach_a_worker_that_cannot_see_them(box, needs):
    needs("sshd")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("namespaces need root")
    hidden = [str(box / "own"), str(box / "home"), str(ROOT / "python")]
    for folder in ("own/study", "home"):
        Path(folder).mkdir(parents=True)
    Path("own/study/__init__.py").touch()
    Path("own/study/units.py").write_text("SCALE = 10")
    Path("own/study/model.py").write_text(
        "from .units import SCALE\n"
        "class Point:\n"
        "    def __init__(self, x): self.x = x\n"
        "def scale(point):\n"
        "    import offset\n"
        "    return Point(point.x * SCALE + offset.OFFSET)\n"
    )
    Path("own/offset.py").write_text("OFFSET = 3")
    hide = "".join(f"mount -t tmpfs none {folder} && " for folder in hidden)
    node = f'{hide}cd / && exec {shutil.which("node")} "$@"'
    write_program("hidden-node", f"exec unshare --mount sh -c '{node}' node \"$@\"")
    source = f"""
        import os, drover
        os.chdir("own")
        from study import model
        site = dict(on="ssh:node1", slots=1, ssh_arg=["-F", os.environ["TESTBED_SSH_CONFIG"]])
        with drover.Pool(**site, node="{box}/hidden-node", setup="export PYTEST_BOX={box}") as pool:
            point = pool.submit(model.scale, model.Point(4)).result()
            print(type(point) is model.Point, point.x, list(pool.map(os.listdir, {hidden})))
    """
    assert run_script(source, file="own/script.py") == "True 43 [[], [], []]\n"
