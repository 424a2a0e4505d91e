"""This is the function that Drover's Python runner calls for every task of a Python pool.

The script sends it to the workers with the rest of this package and with cloudpickle, so they need neither. An input
names the user's function, which the runner loads once and keeps. `_encoder.py` writes the inputs.
"""

from __future__ import annotations

import sys
from typing import Any


def setup(settings: dict[str, Any]) -> Any:
    """The versions are compared before anything is unpickled, since another Python's bytecode could crash this one."""
    here = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
    if here != settings["python"]:
        raise RuntimeError(
            f"the script runs under {settings['python']}, but the worker's {sys.executable} is {here}. "
            f"Give python= the path of a {settings['python']} on the workers, or send them one with python_env=."
        )
    from ._caller import Caller

    return Caller(settings)


def call(input: Any, context: Any) -> Any:
    return context.state.call(input, context)
