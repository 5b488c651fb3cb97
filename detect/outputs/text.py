"""Keeping users' text harmless."""

import json
import unicodedata

_UNSAFE = {"Cc", "Cs", "Cn", "Zl", "Zp"}
_REORDERING = {*map(chr, range(0x202A, 0x202F)), *map(chr, range(0x2066, 0x206A))}


def script_json(value: object) -> str:
    """JSON that cannot end the HTML script that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def printable(value: object) -> str:
    """The text with control codes spelled out: they would drive a terminal, and XML forbids them."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE or c in _REORDERING else c for c in text
    )
