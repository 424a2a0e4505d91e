"""Finds a function's own modules with Python's parser, and runs none of them.

It reads a request as JSON on stdin and prints the answer that src/code/python-finder.ts describes. A module is the
user's own unless it is part of Python or was put in place by an installer.
"""

import ast
import base64
import functools
import hashlib
import importlib.util
import io
import json
import os
import pathlib
import pkgutil
import re
import sys
import tokenize
import types
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from drover_modules import find_path_entry, holds_installed_packages

IMPORTS_BY_NAME = ("import_module", "__import__")
PATH_EDITS = ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir")
# Only a file that has one of these words can need more than its import statements.
BEYOND_STATEMENTS = re.compile(rb"sys\s*\.\s*path|addsitedir|import_module|__import__")


@functools.lru_cache(maxsize=4096)
def parse(source: bytes) -> List[ast.AST]:
    """The nodes that bear on imports, in the file's order. The workers' Python may know syntax that this does not."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return [node for tree in parse_statements(source) for node in ast.walk(tree) if bears_on_imports(node)]
    nodes = filter(bears_on_imports, ast.walk(module)) if BEYOND_STATEMENTS.search(source) else walk_imports(module)
    return sorted(nodes, key=lambda node: (getattr(node, "lineno", 0), getattr(node, "col_offset", 0)))


def walk_imports(node: ast.AST) -> Iterator[ast.AST]:
    """The import statements at any depth. To leave out the expressions makes this far faster than `ast.walk`."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, []):
            if isinstance(child, (ast.Import, ast.ImportFrom)):
                yield child
            else:
                yield from walk_imports(child)


def bears_on_imports(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return isinstance(node, (ast.Import, ast.ImportFrom, ast.Assign, ast.AugAssign))
    called = dotted_name(node.func)
    return called in PATH_EDITS or called.rpartition(".")[2] in IMPORTS_BY_NAME


def parse_statements(source: bytes) -> Iterator[ast.AST]:
    """Those statements that can be parsed on their own."""
    words: List[str] = []
    try:
        for token in tokenize.tokenize(io.BytesIO(source).readline):
            if token.type in (tokenize.NAME, tokenize.OP, tokenize.STRING, tokenize.NUMBER):
                words.append(token.string)
            elif token.type == tokenize.NEWLINE:
                statement, words = " ".join(words), []
                try:
                    yield ast.parse(statement)
                except SyntaxError:
                    continue
    except (SyntaxError, ValueError, tokenize.TokenError):
        return  # The runner reports the error, with its line.


def dotted_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return dotted_name(node.value) + "." + node.attr
    return node.id if isinstance(node, ast.Name) else ""


def read_string_literal(node: ast.AST) -> Optional[str]:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, str) else None


class PathNames(Dict[str, Any]):
    """The names that an argument of `sys.path.insert` may use: the tools for paths, and the file's own variables."""

    def __init__(self, file: str, nodes: List[ast.AST]) -> None:
        tools = {name: getattr(os.path, name) for name in ("join", "dirname", "abspath", "realpath")}
        reading = {name: getattr(os, name) for name in ("path", "sep", "pardir", "curdir", "getcwd", "fspath")}
        paths = types.SimpleNamespace(**reading)
        super().__init__(tools, os=paths, path=os.path, pathlib=pathlib, Path=pathlib.Path, str=str, __file__=file)
        assignments = [node for node in nodes if isinstance(node, ast.Assign)]
        self.assigned = {dotted_name(target): node.value for node in assignments for target in node.targets}

    def __missing__(self, name: str) -> Any:
        self[name] = self.evaluate(self.assigned.pop(name))
        return self[name]

    def evaluate(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "", "eval"), {"__builtins__": {}}, self)


@functools.lru_cache(maxsize=None)
def installed_names(folder: str) -> Set[str]:
    """What an installer has put in a folder that also holds the function, as `pip install --target .` does."""
    records = pathlib.Path(folder).glob("*.dist-info/RECORD")
    return {re.split("[/.,]", line)[0] for record in records for line in record.read_text("utf-8").splitlines()}


class Search:
    def __init__(self, first: List[str], python_path: List[str], last: List[str]) -> None:
        self.first, self.last = first, last
        self.path = [*first, *python_path, *sys.path[1:], *last]
        self.modules: Dict[str, Dict[str, Any]] = {}
        self.absent: Set[str] = set()
        self.compiled: Set[str] = set()
        self.imported: Set[str] = set()
        self.listed: Set[Tuple[str, Tuple[str, ...]]] = set()
        self.specs: Dict[str, Optional[ModuleSpec]] = {}

    def locate(self, name: str) -> Optional[ModuleSpec]:
        if name not in self.specs:
            parent, _, part = name.rpartition(".")
            package = self.locate(parent) if parent else None
            folders = list(package.submodule_search_locations or []) if package else [] if parent else self.path
            spec = None if name in sys.builtin_module_names else PathFinder.find_spec(part, folders)
            self.specs[name] = spec or (None if parent else self.locate_elsewhere(name))
        return self.specs[name]

    def locate_elsewhere(self, name: str) -> Optional[ModuleSpec]:
        """An editable install may be found only by a finder of its own."""
        return importlib.util.find_spec(name)

    def is_own(self, name: str) -> bool:
        top = name.split(".")[0]
        spec = self.locate(top)
        if spec is None or not (spec.has_location or spec.submodule_search_locations):
            return False
        root = find_path_entry(top, spec)
        if root not in self.first or not holds_installed_packages(root):
            return not holds_installed_packages(root)
        return any(sent.split(".")[0] == top for sent in self.modules) or top not in installed_names(root)

    def add_import(self, name: str) -> None:
        """Adds a module and the packages around it."""
        parts = name.split(".")
        if name in self.imported or not all(parts) or parts[0] == "__main__":
            return
        self.imported.add(name)
        if self.locate(parts[0]) is None:
            self.absent.update(os.path.join(folder, parts[0] + ".py") for folder in self.first)
        for count in range(1, len(parts) + 1) if self.is_own(name) else []:
            self.add_module(".".join(parts[:count]), is_imported=True)

    def add_module(self, name: str, is_imported: bool) -> None:
        spec = self.locate(name)
        if not (spec and spec.origin and os.access(spec.origin, os.R_OK)):
            return
        if spec.origin.endswith(".py"):
            self.add_file(name, spec.origin, is_imported)
        elif is_imported and spec.origin.endswith(tuple(EXTENSION_SUFFIXES)):
            self.compiled.add(spec.origin)

    def add_file(self, name: str, file: str, is_imported: bool) -> None:
        if name not in self.modules:
            source = pathlib.Path(file).read_bytes()
            self.modules[name] = {"name": name, "file": file, "source": source, "isImported": is_imported}

    def add_folder(self, package: str, folders: List[str], is_imported: bool) -> None:
        """Adds every module in a package's folders, and in the packages below them."""
        if (package, tuple(folders)) in self.listed:
            return
        self.listed.add((package, tuple(folders)))
        for _, part, is_package in pkgutil.iter_modules(folders):
            name = package + "." + part if package else part
            if not self.is_own(name):
                continue
            self.add_module(name, is_imported)
            if is_package:
                self.add_package(name, is_imported)

    def add_package(self, name: str, is_imported: bool) -> None:
        spec = self.locate(name) if all(name.split(".")) and self.is_own(name) else None
        self.add_folder(name, list(spec.submodule_search_locations or []) if spec else [], is_imported)

    def add_computed(self, call: ast.Call, package: str, file: str) -> None:
        """A name such as `f"models.{kind}"` may be any module of that package, or else any beside the file."""
        texts = [text for text in map(read_string_literal, ast.walk(call.args[0])) if text and "." in text]
        if not texts:
            return self.add_folder(package, [os.path.dirname(file)], is_imported=True)
        name = texts[0].rpartition(".")[0]
        name = package + name if texts[0].startswith(".") else name
        self.add_import(name)
        self.add_package(name, is_imported=True)

    def add_to_path(self, value: ast.expr, names: PathNames, goes_first: bool) -> None:
        """`value` is a folder, a list of folders, or a sum of such lists and `sys.path`."""
        if isinstance(value, (ast.List, ast.Tuple)):
            for item in value.elts:
                self.add_to_path(item, names, goes_first)
        elif isinstance(value, ast.BinOp) and "sys.path" in (dotted_name(value.left), dotted_name(value.right)):
            is_before = dotted_name(value.right) == "sys.path"
            self.add_to_path(value.left if is_before else value.right, names, is_before)
        else:
            try:
                folder = os.path.abspath(names.evaluate(value))
            except Exception:
                return  # The folder is known only when the module runs, so the runner watches what comes from it.
            self.path.insert(0 if goes_first else len(self.path), folder)
            self.specs = {name: spec for name, spec in self.specs.items() if spec}
            self.imported.clear()

    def follow(self, module: Dict[str, Any]) -> None:
        file, nodes = module["file"], parse(module["source"])
        package = module["name"] if file.endswith(os.sep + "__init__.py") else module["name"].rpartition(".")[0]
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_import(alias.name)
            elif isinstance(node, ast.ImportFrom):
                base = absolute_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    self.add_import(base + "." + alias.name)
                    if alias.name == "*":
                        self.add_package(base, is_imported=True)
            elif isinstance(node, ast.Call) and node.args:
                called, text = dotted_name(node.func), read_string_literal(node.args[0])
                if called in PATH_EDITS:
                    self.add_to_path(node.args[-1], PathNames(file, nodes), called.endswith("insert"))
                elif text is not None:
                    self.add_import(absolute_name(text, package))
                else:
                    self.add_computed(node, package, file)
            elif isinstance(node, (ast.Assign, ast.AugAssign)):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if "sys.path" in map(dotted_name, targets):
                    self.add_to_path(node.value, PathNames(file, nodes), isinstance(node, ast.Assign))

    def follow_all(self) -> None:
        followed = 0
        while followed < len(self.modules):
            self.follow(list(self.modules.values())[followed])
            followed += 1

    def add_rest_of_packages(self) -> None:
        """A pickle, for one, can import a module of a package that no statement names."""
        for name, module in list(self.modules.items()):
            if "." not in name and module["file"].endswith(os.sep + "__init__.py"):
                self.add_package(name, is_imported=False)


def absolute_name(name: str, package: str) -> str:
    """The empty name if a relative import leads out of its package."""
    try:
        return importlib.util.resolve_name(name, package)
    except (ImportError, ValueError):
        return ""


def hash_file(file: str) -> str:
    return hashlib.sha256(pathlib.Path(file).read_bytes()).hexdigest()


def find_import_root(file: pathlib.Path, python_path: List[str]) -> pathlib.Path:
    """The folder from which a file is imported: the one above its package, with or without `__init__.py`."""
    folders = list(file.parents)
    depth = next((at for at, folder in enumerate(folders) if not (folder / "__init__.py").exists()), 0)
    beside = Search([str(folders[0])], python_path, [])
    for node in parse(file.read_bytes()):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            depth = max(depth, node.level)
            names = [] if node.level else [node.module or ""]
        for top in (name.split(".")[0] for name in names):
            around = [at + 1 for at, folder in enumerate(folders) if folder.name == top]
            if around and beside.locate(top) is None:
                depth = max(depth, around[0])
    # A folder with a dot in its name cannot be a package.
    dotted = [at for at, folder in enumerate(folders) if "." in folder.name]
    return folders[min(depth, len(folders) - 1, *dotted)]


def find(request: Dict[str, Any]) -> Dict[str, Any]:
    python_path, entry, file = request["pythonPath"], request["module"], request["file"]
    if entry is None:
        path = pathlib.Path(file)
        root = find_import_root(path, python_path)
        parts = [*path.relative_to(root).parts[:-1], path.stem.replace(".", "_")]
        entry = ".".join(parts[:-1] if len(parts) > 1 and path.stem == "__init__" else parts)
        search = Search([str(root)], python_path, [] if root == path.parent else [str(path.parent)])
        search.add_file(entry, file, is_imported=True)
    else:
        search = Search([request["folder"]], python_path, [])
        spec = search.locate(entry)
        if spec is None:
            return {"entry": entry, "file": None, "modules": [], "compiled": {}, "absent": [], "first": [], "last": []}
        file = spec.origin if spec.has_location else entry
    search.add_import(entry)
    if os.path.isdir(request["workdir"]):
        os.chdir(request["workdir"])
    search.follow_all()
    search.add_rest_of_packages()
    modules = [{**module, "source": base64.b64encode(module["source"]).decode()} for module in search.modules.values()]
    return {
        "entry": entry,
        "file": file,
        "modules": modules,
        "compiled": {file: hash_file(file) for file in sorted(search.compiled)},
        "absent": sorted(search.absent),
        "first": search.first,
        "last": search.last,
    }


if __name__ == "__main__":
    print("\n" + json.dumps(find(json.loads(sys.stdin.buffer.read().decode()))))
