"""These helpers serve the tests and their calls, which import this module on the workers too."""

import os
import pathlib
import subprocess
import sys
import textwrap
import time

# This only ends a test that hangs.
PATIENCE_SECONDS = 120


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def hold(name, value=None):
    """Says that it has started by making NAME.started, and returns once NAME.go is there."""
    pathlib.Path(f"{name}.tmp").write_text(str(os.getpid()))
    os.rename(f"{name}.tmp", f"{name}.started")
    until(lambda: os.path.exists(f"{name}.go"))
    return value


def until_started(name):
    until(lambda: os.path.exists(f"{name}.started"))
    return int(pathlib.Path(f"{name}.started").read_text())


def release(name):
    pathlib.Path(f"{name}.go").touch()


def note(line):
    with open("notes", "a") as notes:
        print(line, file=notes)
    return line


def take_notes():
    path = pathlib.Path("notes")
    lines = sorted(path.read_text().split()) if path.exists() else []
    path.unlink(missing_ok=True)
    return lines


def is_alive(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def start_script(text, *args, file="script.py", **env):
    pathlib.Path(file).write_text(textwrap.dedent(text))
    path = os.pathsep.join([os.path.dirname(__file__), os.path.dirname(os.path.dirname(__file__))])
    return subprocess.Popen(
        [sys.executable, "-B", file, *args],
        env={**os.environ, "PYTHONPATH": path, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def run_script(text, *args, **options):
    """Runs a script as `__main__`, whose functions and classes no worker can import, and gives its stdout."""
    script = start_script(text, *args, **options)
    stdout, stderr = script.communicate()
    assert script.returncode == 0, stderr
    return stdout


def run_command(*words):
    command = [sys.executable, "-m", "drover", *words]
    env = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(__file__))}
    return subprocess.run(command, env=env, capture_output=True, text=True)
