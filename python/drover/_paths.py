"""A stored call is out of date once a file that it names has changed. This module picks those names from its texts."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable

_LIKE_A_PATH = re.compile(r"/|\w\.[A-Za-z]")
_MAX_PATH_CHARS = 1024
_FEW = 64
# More texts than this are data, such as a column of dates or addresses, and would take long to look for.
_MAX_PATHS = 20_000


def select_paths(of_arguments: Iterable[str], of_code: Iterable[str]) -> list[str]:
    """A text counts if it has a slash or an extension. A plain word counts among few arguments, if a file has it."""
    arguments = [text for text in of_arguments if len(text) <= _MAX_PATH_CHARS]
    words = filter(os.path.isfile, arguments) if len(arguments) <= _FEW else ()
    paths = {*words, *_select_likely(arguments), *_select_likely(of_code)}
    # The script's own file would make every call out of date at each edit.
    script = getattr(sys.modules["__main__"], "__file__", None)
    return sorted(path for path in paths if not (script and os.path.abspath(path) == os.path.abspath(script)))


def _select_likely(texts: Iterable[str]) -> list[str]:
    """A few are kept even if there is no such file, since the call may run later, or in another folder."""
    likely = [text for text in texts if len(text) <= _MAX_PATH_CHARS and _LIKE_A_PATH.search(text)]
    if len(likely) > _MAX_PATHS:
        return []
    return [text for text in likely if os.path.isfile(text) or (len(likely) <= _FEW and text.isprintable())]
