"""Lists the files of the user's own modules that commands' Python scripts import, and runs none of them.

Each line of its stdin is a list of searches as JSON, for which it prints a line with the answers that
src/code/python-finder.ts describes. A file that several searches reach is parsed only once.
"""

import importlib
import json
import os
import pathlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Dict, List, Optional

from find_imports import Search

PROJECT_MARKERS = ("pyproject.toml", "setup.py", ".git")


class ScriptSearch(Search):
    def __init__(self, first: pathlib.Path, python_path: List[str], workdir: str) -> None:
        super().__init__([str(first)], python_path, [])
        marked = (at for at in (first, *first.parents) if any(os.path.exists(at / name) for name in PROJECT_MARKERS))
        roots = [str(next(marked, first)), workdir]
        self.project_folders = [folder for root in roots for folder in (root, os.path.join(root, "src"))]

    def locate_elsewhere(self, name: str) -> Optional[ModuleSpec]:
        """The tasks may run in an environment that this Python lacks, in which the user's project is installed."""
        return super().locate_elsewhere(name) or PathFinder.find_spec(name, self.project_folders)


def find(request: Dict[str, Any]) -> Dict[str, Any]:
    script, names, folder = request["script"], request["modules"], request["folder"]
    # Python looks first beside a script, and for `-m` or `-c` in the working folder.
    first = pathlib.Path(os.path.realpath(script)).parent if script else pathlib.Path(folder)
    search = ScriptSearch(first, request["pythonPath"], request["workdir"])
    os.chdir(folder if os.path.isdir(folder) else "/")
    if script and os.path.isfile(script) and os.access(script, os.R_OK):
        search.add_file("__main__", script, is_imported=True)
    for name in names:
        search.add_import(name)
    search.follow_all()
    files = {module["file"] for name, module in search.modules.items() if name != "__main__"} | search.compiled
    modules = sorted(files) if search.modules or files else None
    return {"modules": modules, "absent": sorted(search.absent)}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        importlib.invalidate_caches()
        print("\n" + json.dumps({"answers": [find(request) for request in json.loads(line.decode())]}), flush=True)
        os.chdir("/")
