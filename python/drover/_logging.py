"""A forked worker inherits the script's logging. A runner is given its levels, and its file and stream handlers."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import Any


def read_settings() -> list[dict[str, Any]]:
    named = [logger for logger in logging.root.manager.loggerDict.values() if isinstance(logger, logging.Logger)]
    settings = []
    for logger in [logging.root, *named]:
        # A package adds its own handlers again when a runner imports it.
        is_of_package = logger.name != "__main__" and logger.name.partition(".")[0] in sys.modules
        handlers = [
            _read_handler(handler) for handler in logger.handlers if _is_portable(handler) and not is_of_package
        ]
        if handlers or logger.level:
            settings.append({"name": logger.name, "level": logger.level, "handlers": handlers})
    return settings


def _is_portable(handler: logging.Handler) -> bool:
    is_standard = type(handler).__module__ in ("logging", "logging.handlers")
    return is_standard and isinstance(handler, logging.StreamHandler)


def _read_handler(handler: logging.Handler) -> dict[str, Any]:
    formatter = handler.formatter or logging.Formatter()
    style = {logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}.get(type(formatter._style), "%")
    return {
        "file": getattr(handler, "baseFilename", None),
        "level": handler.level,
        "format": {"fmt": formatter._fmt, "datefmt": formatter.datefmt, "style": style},
    }


def apply_settings(settings: list[dict[str, Any]]) -> None:
    for setting in settings:
        logger = logging.getLogger(None if setting["name"] == "root" else setting["name"])
        logger.setLevel(setting["level"])
        for earlier in [handler for handler in logger.handlers if handler.name == __name__]:
            logger.removeHandler(earlier)
        for wanted in setting["handlers"]:
            logger.addHandler(_build_handler(wanted))


def _build_handler(wanted: dict[str, Any]) -> logging.Handler:
    """On a host that lacks the log's folder, the lines go to the call's stderr."""
    handler: logging.Handler = logging.StreamHandler(sys.stderr)
    if wanted["file"]:
        with contextlib.suppress(OSError):
            handler = logging.FileHandler(wanted["file"], encoding="utf-8")
    handler.name = __name__
    handler.setLevel(wanted["level"])
    handler.setFormatter(logging.Formatter(**wanted["format"], validate=False))
    return handler
