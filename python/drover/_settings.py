"""Keyword options become the protocol's. Drover checks their values, by the same table as its command line."""

from __future__ import annotations

import datetime
import difflib
import math
import os
from collections.abc import Mapping
from typing import Any

from ._options import SiteOptions, TaskOptions
from ._records import to_camel_case

SITE_NAMES = frozenset(SiteOptions.__annotations__)
TASK_NAMES = frozenset(TaskOptions.__annotations__)
_USUAL_SLIPS = {
    "max_tasks_per_child": "tasks_per_worker",
    "n_workers": "workers",
    "partition": "queue",
    "retry": "retries",
}


def check_names(given: Mapping[str, Any], known: frozenset[str]) -> None:
    for name in sorted(given.keys() - known):
        if name in SITE_NAMES:
            raise TypeError(f"{name} is an option of the sites, which only Pool() and `drover serve` take")
        alike = difflib.get_close_matches(_USUAL_SLIPS.get(name, name), known, 1)
        raise TypeError(f"there is no option {name!r}" + "".join(f"; did you mean {other!r}?" for other in alike))


def convert(given: Mapping[str, Any]) -> dict[str, Any]:
    return {to_camel_case(name): _convert_value(value) for name, value in sorted(given.items()) if value is not None}


def _convert_value(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {str(key): _convert_value(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [_convert_value(member) for member in value]
    if value is None or isinstance(value, (str, int)) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.item() if hasattr(value, "item") else str(value)


def size_sites(sites: dict[str, Any], max_workers: int) -> dict[str, Any]:
    """Fills in `workers` and `slots`, so that the pool can make `max_workers` calls at once."""
    workers, slots = sites.get("workers"), sites.get("slots")
    if slots is None and workers is None and sites.get("on", "local") != "local":
        slots = 1
    if slots is None:
        slots = math.ceil(max_workers / workers) if isinstance(workers, int) and workers > 0 else max_workers
    elif workers is None and isinstance(slots, int) and slots > 0:
        workers = math.ceil(max_workers / slots)
    return convert({**sites, "workers": workers, "slots": slots})


def resize_sites(earlier: dict[str, Any], given: dict[str, Any], max_workers: int) -> dict[str, Any]:
    """Fills in the options of `Pool.set`. Where the script has chosen `slots`, the number of workers changes."""
    kept = "workers" if "workers" in given or ("slots" not in given and "slots" not in earlier) else "slots"
    sized = size_sites({**{key: earlier[key] for key in ("on", kept) if key in earlier}, **given}, max_workers)
    return {"workers": 1, **{key: value for key, value in sized.items() if key != "on"}, **given}
