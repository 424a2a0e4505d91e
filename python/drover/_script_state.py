"""A runner keeps the script's classes and globals here, of which each pickle brings a copy.

Each function has its own copy of the globals. A class is one object in the runner, though, and loading a pickle
replaces its members. So the members that a function came with are put back before it is called.
"""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Iterable
from typing import Any

from . import _pickling

ClassVersions = dict[type, dict[str, Any]]


def read_versions(classes: Iterable[type]) -> ClassVersions:
    return {kind: dict(vars(kind)) for kind in classes}


class ScriptState:
    def __init__(self) -> None:
        # What the initializer has brought or set takes precedence over any later copy.
        self._initialized_globals: dict[Any, dict[str, Any]] = {}
        self._initialized_classes: ClassVersions = {}
        self._current: ClassVersions = {}
        _replace_main_module()

    def initialize(self, loaded: Any) -> None:
        self._initialized_globals, self._initialized_classes = {}, {}
        (initializer, args), versions = self.unpack(loaded)
        initializer(*args)
        self._initialized_globals = {namespace.get("__name__"): namespace for namespace in loaded[1][0]}
        self._initialized_classes = read_versions(versions)

    def unpack(self, loaded: Any) -> tuple[Any, ClassVersions]:
        """Takes a pickle of `CallPickler` that has just been loaded, and gives its value and its classes' members."""
        value, (namespaces, classes) = loaded
        for namespace in namespaces:
            namespace.update(self._initialized_globals.get(namespace.get("__name__"), ()))
            for member in list(namespace.values()):
                if isinstance(member, types.FunctionType):
                    _add_to_main_module(member)
        versions = {}
        for token, kind in classes:
            _pickling.register_class(kind, token)
            _add_to_main_module(kind)
            _set_members(kind, self._initialized_classes.get(kind, {}))
            versions[kind] = self._current[kind] = dict(vars(kind))
        return value, versions

    def restore(self, versions: ClassVersions) -> None:
        for kind, members in versions.items():
            if self._current.get(kind) is not members:
                _set_members(kind, members)
                self._current[kind] = members


def _set_members(kind: type, members: dict[str, Any]) -> None:
    present = vars(kind)
    for name, member in members.items():
        if name not in present or present[name] is not member:
            with contextlib.suppress(AttributeError, TypeError):
                setattr(kind, name, member)


def _replace_main_module() -> None:
    """The script's classes and functions get a `__main__` to themselves, where `pickle.dump` finds them."""
    runner = sys.modules["__main__"]
    if not hasattr(runner, "__runner__"):
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__runner__=runner, __file__=runner.__file__)


def _add_to_main_module(member: Any) -> None:
    if member.__module__ == "__main__" and member.__qualname__.isidentifier():
        setattr(sys.modules["__main__"], member.__qualname__, member)
