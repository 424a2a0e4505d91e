"""Drover's own commands and its dashboard never open a pickle. They show what this module has said of its value."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import json
import reprlib
from typing import Any

_MAX_ABOUT_CHARS = 200
_MAX_PREVIEW_MEMBERS = 256
# If a preview is too long with strings of the first length, it is made with those of the second.
_MAX_STRING_CHARS = (1000, 80)
# Beside the largest inline pickle, a preview must not push the result into a value file.
_MAX_PREVIEW_BYTES = 16 * 2**10


def _is_numpy_scalar(value: Any) -> bool:
    return type(value).__module__ == "numpy" and getattr(value, "shape", None) == () and value.dtype.kind in "biufU"


class _Describer(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, 80, 80

    def repr_instance(self, value: Any, level: int) -> str:
        """An array or a table gives its shape, since writing it out would take longer than many calls do."""
        name = type(value).__name__
        if isinstance(value, (bytes, bytearray)) and len(value) > self.maxstring:
            return f"<{name} of {len(value):,}>"
        if name.endswith("Future"):
            return "<the result of another call>"
        if not isinstance(value, type) and getattr(value, "shape", None):
            return f"<{name} of shape {tuple(value.shape)}>"
        return " ".join(super().repr_instance(value.item() if _is_numpy_scalar(value) else value, level).split())


_DESCRIBER = _Describer()


def describe(value: Any) -> str:
    try:
        return _DESCRIBER.repr(value)[:_MAX_ABOUT_CHARS]
    except Exception:
        return f"<{type(value).__name__}>"


class _Previewer:
    """Gives the JSON form of a value's small and simple parts, and the description of each other part."""

    def __init__(self, max_string_chars: int) -> None:
        self._max_string_chars = max_string_chars
        self._members_left = _MAX_PREVIEW_MEMBERS

    def convert(self, value: Any) -> Any:
        if _is_numpy_scalar(value):
            value = value.item()
        if value is None or type(value) in (bool, int, float):
            return value
        if type(value) is str and len(value) <= self._max_string_chars:
            return value
        if isinstance(value, datetime.date):
            return value.isoformat()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            # A field that is kept out of `repr` may be secret.
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if not isinstance(value, (dict, list, tuple)) or len(value) > self._members_left:
            return describe(value)
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            return describe(value)
        self._members_left -= len(value)
        if isinstance(value, dict):
            return {key: self.convert(member) for key, member in value.items()}
        return [self.convert(member) for member in value]


def build_preview(value: Any) -> str | None:
    """Gives JSON text, so that the keys of a result can become columns, or None if the description must do."""
    with contextlib.suppress(Exception):
        for max_string_chars in _MAX_STRING_CHARS:
            converted = _Previewer(max_string_chars).convert(value)
            if isinstance(converted, str) and converted == describe(value):
                return None
            text = json.dumps(converted, separators=(",", ":"))
            if len(json.dumps(text)) <= _MAX_PREVIEW_BYTES:
                return text
    return None
