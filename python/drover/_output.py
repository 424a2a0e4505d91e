"""What calls print goes to the script's stderr as it comes."""

from __future__ import annotations

import base64
import codecs
from typing import Any

from ._call import Call
from ._connection import write_stderr

_Decoder = codecs.getincrementaldecoder("utf-8")


class Echo:
    def __init__(self) -> None:
        # These streams have stopped in the middle of a character.
        self._decoders: dict[tuple[int, str], codecs.IncrementalDecoder] = {}

    def write(self, call: Call, piece: dict[str, Any]) -> None:
        key = (piece["index"], piece["stream"])
        decoder = self._decoders.pop(key, None) or _Decoder("replace")
        text = decoder.decode(base64.b64decode(piece["base64"]))
        if decoder.getstate()[0]:
            self._decoders[key] = decoder
        call._context.copy().run(write_stderr, text)
