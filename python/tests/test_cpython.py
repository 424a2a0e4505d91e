import os
import pathlib
import subprocess

import cloudpickle
import pytest

DEBIAN_PYTHON = "/usr/bin/python3.11"


@pytest.mark.parametrize(
    ("suite", "count"),
    [("Executor", 9), ("Wait", 8), ("AsCompleted", 5), ("Initializer", 1), ("Shutdown", 3), ("Chunks", 1)],
)
def test_cpythons_own_executor_tests_pass(suite, count):
    if not os.path.exists("/usr/lib/python3.11/test/test_concurrent_futures.py"):
        pytest.skip("Debian's libpython3.11-testsuite is not installed")
    os.mkdir("site-packages")
    os.symlink(os.path.dirname(cloudpickle.__file__), "site-packages/cloudpickle")
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], os.path.abspath("site-packages")])}
    script = pathlib.Path(__file__).with_name("cpython_suite.py")
    ran = subprocess.run([DEBIAN_PYTHON, "-B", script, suite], env=env, capture_output=True, text=True)
    assert ran.returncode == 0 and f"Ran {count} test" in ran.stderr, ran.stderr
