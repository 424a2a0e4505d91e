"""The script's own modules travel to the workers. A module is its own unless it is part of Python or was installed.

Each is read once, when a call first needs it, and again when the script imports or reloads it. An edit therefore
reaches the workers when it reaches the script.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import importlib.util
import json
import os
import pathlib
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterable
from typing import Any

import cloudpickle

from ._errors import DroverError
from ._executable import find_dist
from ._files import ValueFile, ValueFiles

# These packages travel with every run, as its code.
_CARRIED = ("drover", "cloudpickle")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_RUNNER_MODULES = (
    "__init__",
    "_worker",
    "_batches",
    "_caller",
    "_context",
    "_describing",
    "_errors",
    "_pickling",
    "_records",
    "_script_state",
    "_logging",
)


def build_code() -> dict[str, Any]:
    """Gives the code of every run: the part of this package that runners use, and cloudpickle."""
    ours = [pathlib.Path(__file__).with_name(f"{name}.py") for name in _RUNNER_MODULES]
    modules = []
    for file in [*ours, *sorted(pathlib.Path(cloudpickle.__file__).parent.glob("*.py"))]:
        name = f"{file.parent.name}.{file.stem}".removesuffix(".__init__")
        modules.append({"name": name, "file": str(file), "source": base64.b64encode(file.read_bytes()).decode()})
    return {"entry": "drover._worker", "member": "call", "modules": modules}


def _is_installed(path: str) -> bool:
    parts = pathlib.PurePath(path).parts
    is_standard = path.startswith((_STANDARD_LIBRARY + os.sep, _STANDARD_LIBRARY.replace(".", "") + ".zip"))
    return is_standard or path == _STANDARD_LIBRARY or "site-packages" in parts or "dist-packages" in parts


def _find_loaded_spec(name: str) -> Any:
    return getattr(sys.modules.get(name), "__spec__", None)


def _may_be_own(name: str) -> bool:
    top = name.partition(".")[0]
    if top in _CARRIED or top in ("", "__main__"):
        return False
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)
    places = [spec.origin] if spec and spec.has_location else spec and spec.submodule_search_locations
    return any(place and not _is_installed(place) for place in places or ())


def _find_imports(name: str) -> tuple[list[dict[str, Any]], list[str]]:
    """Gives a module and all of the script's own that it imports, and the hashes of those that are compiled."""
    path = [os.path.abspath(entry) for entry in sys.path]
    search = {"module": name, "file": None, "folder": path[0], "workdir": os.getcwd(), "pythonPath": path}
    env = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONSAFEPATH")}
    command = [sys.executable, "-B", os.path.join(find_dist(), "python", "find_imports.py")]
    finder = subprocess.run(command, input=json.dumps(search), env=env, capture_output=True, text=True)
    if finder.returncode != 0:
        raise DroverError(f"the imports of {name} could not be found:\n{finder.stderr}", "SETUP")
    found = json.loads(finder.stdout.splitlines()[-1])
    modules = [{**module, "source": base64.b64decode(module["source"])} for module in found["modules"]]
    # A module that was loaded by its path is not where a search would find it.
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    if file.endswith(".py") and os.path.exists(file) and not any(module["name"] == name for module in modules):
        modules.append({"name": name, "file": file, "source": pathlib.Path(file).read_bytes(), "isImported": True})
    own = [module for module in modules if module["name"].partition(".")[0] not in _CARRIED]
    return own, list(found["compiled"].values())


class OwnModules:
    def __init__(self, files: ValueFiles) -> None:
        self._files = files
        self._lock = threading.RLock()
        self._sources: dict[str, tuple[str, bytes]] = {}
        self._hashes: dict[str, bytes] = {}
        # A module gets a new spec whenever the script imports or reloads it.
        self._specs: dict[str, Any] = {}
        self._path: list[str] = []
        self._file: ValueFile | None = None

    def require(self, name: str) -> bytes:
        """Adds a module and its imports to those that are sent, and gives their hash. An installed one has none."""
        with self._lock:
            if name not in self._hashes:
                self._hashes[name] = self._gather(name) if _may_be_own(name) else b""
            return self._hashes[name]

    def publish(self, names: Iterable[str]) -> ValueFile:
        """Gives a file with these modules, all that earlier calls needed, and the script's own part of `sys.path`."""
        with self._lock:
            for name in names:
                self.require(name)
            if self._file is None:
                self._path = list(sys.path)
                own_path = [entry for entry in map(os.path.abspath, self._path) if not _is_installed(entry)]
                file = ValueFile(self._files)
                with file.create()[1] as stream:
                    pickle.dump((self._sources, own_path), stream)
                file.publish()
                self._file = file
            return self._file

    def is_current(self, file: ValueFile) -> bool:
        return file is self._file

    def refresh(self) -> bool:
        """Reads the modules again that the script has loaded since. Returns True if those or the path have changed."""
        loaded = [name for name, spec in self._specs.items() if _find_loaded_spec(name) is not spec]
        if not loaded and sys.path == self._path:
            return False
        with self._lock:
            has_changed = sys.path != self._path
            for name in loaded:
                self._specs = {**self._specs, name: _find_loaded_spec(name)}
                file, before = self._sources[name]
                with contextlib.suppress(OSError):
                    self._sources[name] = (file, pathlib.Path(file).read_bytes())
                has_changed |= self._sources[name][1] != before
            if has_changed:
                names, self._hashes, self._file = list(self._hashes), {}, None
                self.publish(names)
        return has_changed

    def _gather(self, name: str) -> bytes:
        modules, compiled = _find_imports(name)
        digest = hashlib.sha256("".join(compiled).encode())
        for found in sorted(modules, key=lambda module: str(module["name"])):
            if found["name"] not in self._sources:
                self._sources[found["name"]] = (found["file"], found["source"])
                self._file = None
                self._specs = {**self._specs, found["name"]: _find_loaded_spec(found["name"])}
            if found["isImported"]:
                digest.update(hashlib.sha256(self._sources[found["name"]][1]).digest())
        return digest.digest()
