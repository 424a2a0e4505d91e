"""Imports a function's own modules from the copies that its run was sent, so that one run uses one version of them.

A module keeps the `__file__` of its original, beside which its data files lie. find_imports.py shares this file, and
runs under whatever Python the login node has, so both keep to the syntax of Python 3.6.
"""

import functools
import importlib
import importlib.util
import json
import linecache
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Dict, List, Optional, Sequence, Set, Tuple, Union

MANIFEST_VARIABLE = "DROVER_MODULES"
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@functools.lru_cache(maxsize=None)
def holds_installed_packages(folder: str) -> bool:
    """Whether a folder of `sys.path` was filled by an installer, such as `pip install --target`."""
    if os.path.basename(folder) in ("site-packages", "dist-packages") or (folder + os.sep).startswith(STANDARD_LIBRARY):
        return True
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def find_path_entry(name: str, spec: ModuleSpec) -> str:
    """The folder of `sys.path` in which a module, or the package around it, was found."""
    path = next(iter(spec.submodule_search_locations or []), spec.origin or "")
    for _ in name.split("."):
        path = os.path.dirname(path)
    return path


def read_stamp(file: str) -> Optional[Tuple[int, int]]:
    try:
        stats = os.stat(file)
    except OSError:
        return None
    return stats.st_ctime_ns, stats.st_size


class SourceLoader(SourceFileLoader):
    """Compiles the source that `copy` is or names. Cached bytecode could miss an edit within one second."""

    def __init__(self, name: str, path: str, copy: Union[str, bytes]) -> None:
        super().__init__(name, path)
        self.copy = copy

    def get_data(self, path: str) -> bytes:
        source = self.copy if path == self.path else path
        return source if isinstance(source, bytes) else super().get_data(source)

    def get_code(self, fullname: Optional[str]) -> CodeType:
        source = self.get_data(self.path)
        code = compile(source, self.path, "exec", dont_inherit=True)
        lines = importlib.util.decode_source(source).split("\n")
        linecache.cache[self.path] = (len(source), None, [line + "\n" for line in lines], self.path)
        return code

    def exec_module(self, module: ModuleType) -> None:
        # A compiled submodule is loaded once for all versions, so no import will bind it to this one.
        for name in IMPORTER.extensions:
            parent, _, child = name.rpartition(".")
            if parent == module.__name__ and name in sys.modules:
                setattr(module, child, sys.modules[name])
        super().exec_module(module)


class Version:
    """The modules of one function, and its `sys.path`. Two functions may have different modules of one name."""

    def __init__(self, manifest_file: str) -> None:
        with open(manifest_file, encoding="utf-8") as stream:
            manifest = json.load(stream)
        self.entry: str = manifest["entry"]
        self.sent: Dict[str, List[str]] = manifest["modules"]
        self.manifest_file = manifest_file
        self.copies = manifest_file + ".beside"
        # The copies come last, for the child processes of a host that lacks the originals.
        self.path: List[str] = [*manifest["first"], *IMPORTER.path, *manifest["last"], self.copies]
        self.names: Set[str] = set()
        self.sources: Dict[str, bytes] = {}
        self.set_aside: Dict[str, ModuleType] = {}

    def build_spec(self, name: str) -> Optional[ModuleSpec]:
        if name not in self.sent:
            return None
        file, copy = self.sent[name][0], os.path.join(self.copies, self.sent[name][1])
        folders = None
        if os.path.basename(file) == "__init__.py":
            folders = [os.path.dirname(file if os.path.exists(file) else copy)]
        loader = SourceLoader(name, file, self.sources.get(name, copy))
        return importlib.util.spec_from_file_location(name, file, loader=loader, submodule_search_locations=folders)

    def add_modules(self, sources: Dict[str, Tuple[str, bytes]], path: List[str]) -> bool:
        """Takes a script's own modules. If one that is imported has changed, it unloads them all and returns True."""
        loaded = [name for name in sources if name in sys.modules]
        has_changed = any(self.sources.get(name, sources[name][1]) != sources[name][1] for name in loaded)
        for name, (file, source) in sources.items():
            self.sent[name], self.sources[name] = [file, name], source
        for name in self.sources if has_changed else ():
            sys.modules.pop(name, None)
        sys.path[:0] = [entry for entry in path if entry not in sys.path]
        return has_changed

    def import_entry(self) -> ModuleType:
        IMPORTER.enter(self)
        importlib.invalidate_caches()
        spec = self.build_spec(self.entry)
        if spec is None or spec.loader is None or self.entry not in sys.modules:
            return importlib.import_module(self.entry)
        # The file is named like a module that the runner uses, such as json.py.
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


class Importer:
    """A finder for `sys.meta_path`, which serves the version that was entered last."""

    def __init__(self) -> None:
        self.path = list(sys.path)
        self.version: Optional[Version] = None
        self.extensions: Set[str] = set()
        self.stamps: Dict[str, Optional[Tuple[int, int]]] = {}

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def enter(self, version: Version) -> None:
        left = self.version
        if left is version:
            return
        if left is not None:
            left.set_aside = {name: sys.modules.pop(name) for name in left.names if name in sys.modules}
            left.path = list(sys.path)
        sys.modules.update(version.set_aside)
        version.set_aside = {}
        sys.path[:] = version.path
        self.version = version
        os.environ[MANIFEST_VARIABLE] = version.manifest_file

    def follow_parent(self) -> None:
        """Gives a child that `multiprocessing` has spawned the same version as its parent."""
        self.install()
        self.enter(Version(os.environ[MANIFEST_VARIABLE]))

    def is_stale(self) -> bool:
        """Whether a module that was not sent, such as an installed package, has changed since it was imported."""
        return any(read_stamp(file) != stamp for file, stamp in self.stamps.items())

    def find_spec(
        self, name: str, path: Optional[Sequence[str]], target: Optional[ModuleType] = None
    ) -> Optional[ModuleSpec]:
        version = self.version
        if version is None:
            return None
        spec = version.build_spec(name)
        if spec is not None:
            version.names.add(name)
            return spec
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None:
            self.note_unsent(version, name, spec)
        return spec

    def note_unsent(self, version: Version, name: str, spec: ModuleSpec) -> None:
        root, file = find_path_entry(name, spec), spec.origin if spec.has_location else None
        is_installed = holds_installed_packages(root)
        # An installer rewrites every file of a package, so its first is enough to watch.
        if file and not (is_installed and ("." in name or holds_standard_module(root))):
            self.stamps[file] = read_stamp(file)
        has_sent_parts = any(sent.startswith(name + ".") for sent in version.sent)
        parent = name.rpartition(".")[0]
        is_own = parent in version.names if parent else not is_installed and root not in self.path
        if not (is_own or has_sent_parts):
            return
        if file and not file.endswith(".py"):
            self.extensions.add(name)
            return
        version.names.add(name)
        if file:
            spec.loader = SourceLoader(name, file, file)


def holds_standard_module(root: str) -> bool:
    return (root + os.sep).startswith(STANDARD_LIBRARY) and not root.endswith("-packages")


IMPORTER = Importer()
