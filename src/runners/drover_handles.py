"""Gives a function the values that a script has `put`, in place of their handles in its input."""

from collections import OrderedDict
from typing import Any, List, Tuple

from drover_values import FILE_TAG, load_json

JSON_TAG = "$drover.json"
MAX_KEPT_VALUES = 64
MAX_KEPT_BYTES = 2**30

# These are the decoded values and the sizes of their files by id, the least recently used first.
kept: "OrderedDict[str, Tuple[Any, int]]" = OrderedDict()


def load_input(sent: Any) -> Any:
    """Gives the value of an input or a setup argument. If it is tagged, its member `files` lists its handles."""
    tag = next(iter(sent), None) if type(sent) is dict else None
    if tag not in (FILE_TAG, JSON_TAG):
        return sent
    if "files" not in sent:
        return load_json(sent)
    return replace_handles(load_json(sent) if tag == FILE_TAG else sent[JSON_TAG], sent["files"])


def replace_handles(root: Any, ids: List[str]) -> Any:

    def replace(value: Any) -> Any:
        if type(value) is list:
            return [replace(member) for member in value]
        if type(value) is not dict:
            return value
        file_id = value.get(FILE_TAG)
        if file_id not in ids:
            return {name: replace(member) for name, member in value.items()}
        if file_id not in kept:
            kept[file_id] = (load_json(value), value["bytes"])
        kept.move_to_end(file_id)
        return kept[file_id][0]

    replaced = replace(root)
    drop_oldest(ids)
    return replaced


def drop_oldest(needed: List[str]) -> None:
    total = sum(size for _, size in kept.values())
    for file_id in list(kept):
        if (len(kept) <= MAX_KEPT_VALUES and total <= MAX_KEPT_BYTES) or file_id in needed:
            return
        total -= kept.pop(file_id)[1]
