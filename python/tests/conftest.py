"""Gives each test a folder and a DROVER_HOME of its own, and fails a test that leaves a process behind."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

PATIENCE_SECONDS = 60

TESTBEDS = {
    "slurm": '[ -n "$SLURM_CONF" ] && scontrol show config | grep -q "^ClusterName *= testbed"',
    "htcondor": "[[ $CONDOR_CONFIG == */testbeds/* ]] && condor_status -af Name | grep -q .",
    "sshd": '[ -n "$TESTBED_SSH_CONFIG" ] && ssh -n -F "$TESTBED_SSH_CONFIG" node1 true',
    "docker": '[ -n "$TESTBED_DOCKER_IMAGE" ] && docker image inspect "$TESTBED_DOCKER_IMAGE"',
}


def find_processes(folder):
    """Gives the command line of each live process that was started by the test of this folder, by its id."""
    mark = f"PYTEST_BOX={folder}".encode()
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (entry / "environ").read_bytes().split(b"\0"):
                found[int(entry.name)] = (entry / "cmdline").read_text(errors="replace").replace("\0", " ")
    return found


@pytest.fixture(autouse=True)
def box(monkeypatch):
    """The test's working folder. Its path is short, since that of a local socket has to be."""
    folder = Path(tempfile.mkdtemp(prefix="drover-")).resolve()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTEST_BOX", str(folder))
    monkeypatch.setenv("DROVER_HOME", str(folder / "home"))
    monkeypatch.setenv("DROVER_BIND", "127.0.0.1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    # The scripts that a test starts import the package from the checkout.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    # With this variable, each Node takes several times as long to start.
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS", raising=False)
    yield folder
    deadline = time.monotonic() + PATIENCE_SECONDS
    while find_processes(folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    left = find_processes(folder)
    for pid in left:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)
    assert not left, f"the test left processes behind: {left}"


@functools.cache
def is_up(testbed):
    return subprocess.run(["bash", "--norc", "-c", TESTBEDS[testbed]], capture_output=True).returncode == 0


@pytest.fixture
def needs():
    """`needs("slurm")` skips the test unless that testbed is up."""

    def check(testbed):
        if not is_up(testbed):
            pytest.skip(f"the testbed is down: see testbeds/{testbed}")

    return check


def refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("DROVER_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"this test may not be skipped, but was: {report.longrepr[-1]}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    refuse_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    refuse_skip((yield).get_result())
