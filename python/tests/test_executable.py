import os
import resource
import shutil
import subprocess
import sys

import pytest

from drover._executable import build_command

pytestmark = pytest.mark.oldest_python


@pytest.fixture
def make_node(box, monkeypatch):
    """Hides every Node, and gives a function that makes one from shell text."""
    monkeypatch.setenv("PATH", str(box / "path"))
    monkeypatch.setattr(sys, "executable", str(box / "env" / "python"))

    def make(folder, script):
        node = box / folder / "node"
        node.parent.mkdir(exist_ok=True)
        node.write_text(f"#!/bin/sh\n{script}\n")
        node.chmod(0o755)
        return str(node)

    return make


def test_a_missing_node_is_explained(make_node):
    with pytest.raises(RuntimeError, match="needs Node 20 or later, and there is no `node` on the PATH.*conda install"):
        build_command()


def test_an_old_or_broken_node_is_explained(make_node):
    make_node("path", "echo v18.19.0")
    with pytest.raises(RuntimeError, match=r"path/node is v18\.19\.0"):
        build_command()
    make_node("path", "echo 'GLIBC_2.28 not found' >&2; exit 1")
    with pytest.raises(RuntimeError, match="path/node does not run: GLIBC_2.28 not found"):
        build_command()


def test_the_node_beside_python_replaces_an_old_one(make_node):
    make_node("path", "echo v18.19.0")
    assert make_node("env", "echo v22.1.0") in build_command()


def test_a_node_is_asked_for_its_version_once_until_it_changes(make_node, box, monkeypatch):
    # Other tests that run meanwhile write their own Node into the checkout's note.
    monkeypatch.setattr("drover._executable.find_dist", lambda: str(box))
    make_node("path", "echo >> asked; echo v22.1.0")
    assert build_command() == build_command()
    assert (box / "asked").read_text() == "\n"
    make_node("path", "echo v16.0.0")
    with pytest.raises(RuntimeError, match="v16"):
        build_command()


def test_the_module_is_the_command_and_its_tasks_get_the_limit_on_open_files():
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (777, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    command = [sys.executable, "-m", "drover", "run", "ulimit -Sn; exit {}", ":::", "5"]
    ended = subprocess.run(command, preexec_fn=lower_limit, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "777\n")


def test_the_command_says_that_node_is_missing_with_no_traceback():
    if shutil.which("node", path=os.path.dirname(sys.executable)):
        pytest.skip("there is a Node beside this Python")
    ended = subprocess.run([sys.executable, "-m", "drover"], env={**os.environ, "PATH": "."}, capture_output=True)
    assert ended.returncode == 2
    assert ended.stderr.startswith(b"drover: Drover needs Node 20")
