"""Protobuf's text format, read without a schema: every fork of Caffe has its own."""

import re
from collections.abc import Mapping

from detect.errors import ModelError

MAX_DEPTH = 32
MAX_NUMBER = 1e30

_TOKEN = re.compile(r"""\#.*|\n|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|\S""")
_ESCAPE = re.compile(r"\\(.)")
_CLOSERS = {"{": "}", "<": ">"}
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Block:
    """The fields between two braces. It remembers which were read, so that none is ignored by accident."""

    def __init__(self, line: int) -> None:
        self.line = line
        self._values: dict[str, list[str | Block]] = {}
        self._lines: dict[str, int] = {}
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def append(self, key: str, value: "str | Block", line: int) -> None:
        self._values.setdefault(key, []).append(value)
        self._lines.setdefault(key, line)

    def blocks(self, key: str) -> list["Block"]:
        return self._all(key, Block, "a block in braces")

    def block(self, key: str) -> "Block":
        """An absent block reads as an empty one."""
        return self._one(key, self.blocks(key), Block(self.line))

    def texts(self, key: str) -> list[str]:
        return self._all(key, str, "a value, not a block")

    def text(self, key: str, default: str | None = None) -> str:
        return self._one(key, self.texts(key), default)

    def numbers(self, key: str) -> list[float]:
        try:
            numbers = [float(text.removesuffix("f")) for text in self.texts(key)]
        except ValueError:
            raise self._wrong(key, "a number") from None
        if not all(abs(number) <= MAX_NUMBER for number in numbers):
            raise self._wrong(key, f"a number no larger than {MAX_NUMBER:g}")
        return numbers

    def number(self, key: str, default: float | None = None) -> float:
        return self._one(key, self.numbers(key), default)

    def integers(self, key: str) -> list[int]:
        numbers = self.numbers(key)
        if not all(number.is_integer() and abs(number) < 1 << 31 for number in numbers):
            raise self._wrong(key, "a whole number of 32 bits")
        return list(map(int, numbers))

    def integer(self, key: str, default: int | None = None) -> int:
        return self._one(key, self.integers(key), default)

    def flag(self, key: str, default: bool) -> bool:
        flag = _FLAGS.get(self.text(key, str(default)).lower())
        if flag is None:
            raise self._wrong(key, "true or false")
        return flag

    def choice[T](self, key: str, choices: Mapping[str, T], first_number: int = 0) -> T:
        """An enum, by name or by number. The first choice is the default."""
        numbered = {str(number): value for number, value in enumerate(choices.values(), first_number)}
        text = self.text(key, str(first_number))
        if text not in choices and text not in numbered:
            raise self._wrong(key, " or ".join(choices))
        return {**choices, **numbered}[text]

    def expect(self, key: str, value: float) -> None:
        """Refuse any other value than the one that is implemented."""
        found = self.flag(key, value) if isinstance(value, bool) else self.number(key, value)
        if found != value:
            raise self._wrong(key, f"{str(value).lower()}, the only value that detect implements")

    def refuse_unread(self, harmless: re.Pattern[str]) -> None:
        """Refuse any key, at any depth, that nothing read and that is not harmless."""
        for key, values in self._values.items():
            if harmless.fullmatch(key):
                continue
            if key not in self._read:
                raise ModelError(f"has '{key}' on line {self._lines[key]}, which is not supported")
            for value in values:
                if isinstance(value, Block):
                    value.refuse_unread(harmless)

    def _all[T](self, key: str, kind: type[T], described: str) -> list[T]:
        self._read.add(key)
        values = self._values.get(key, [])
        fitting: list[T] = [value for value in values if isinstance(value, kind)]
        if len(fitting) != len(values):
            raise self._wrong(key, described)
        return fitting

    def _one[T](self, key: str, values: list[T], default: T | None) -> T:
        if len(values) > 1:
            raise self._wrong(key, "given once")
        if values:
            return values[0]
        if default is None:
            raise ModelError(f"needs '{key}' in the block on line {self.line}")
        return default

    def _wrong(self, key: str, wanted: str) -> ModelError:
        return ModelError(f"needs '{key}' on line {self._lines[key]} to be {wanted}")


def parse(text: str) -> Block:
    return _Parser(text).block("", 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = iter(_TOKEN.findall(text))
        self._line = 1

    def block(self, closer: str, depth: int) -> Block:
        if depth > MAX_DEPTH:
            raise ModelError(f"nests blocks more than {MAX_DEPTH} deep on line {self._line}")
        block = Block(self._line)
        while (key := self._next()) != closer:
            if key in (",", ";"):
                continue
            if not key:
                raise ModelError(f"ends before the block on line {block.line} is closed")
            if not key.isidentifier():
                raise self._unexpected(key, "a field's name")
            line, token = self._line, self._next()
            if token == ":":
                token = self._next()
            elif token not in _CLOSERS:
                raise self._unexpected(token, f"a colon or a brace after '{key[:40]}'")
            if token != "[":
                block.append(key, self._value(token, depth), line)
                continue
            while (token := self._next()) != "]":
                if token != ",":
                    block.append(key, self._value(token, depth), line)
        return block

    def _value(self, token: str, depth: int) -> str | Block:
        if token in _CLOSERS:
            return self.block(_CLOSERS[token], depth + 1)
        if len(token) > 1 and token[0] in "\"'":
            return _ESCAPE.sub(lambda escape: escape[1].replace("n", "\n"), token[1:-1])
        if len(token) < 2 and not token.isalnum():
            raise self._unexpected(token, "a value")
        return token

    def _next(self) -> str:
        """The next token; an empty one at the end."""
        for token in self._tokens:
            if token == "\n":
                self._line += 1
            elif token[0] != "#":
                return str(token)
        return ""

    def _unexpected(self, token: str, wanted: str) -> ModelError:
        found = repr(token[:40]) if token else "its end"
        return ModelError(f"has {found} on line {self._line}, where {wanted} should be")
