"""Reading the arrays of a JSON object one element at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

CHUNK_BYTES = 1 << 22
MAX_ELEMENT_CHARACTERS = 1 << 28  # Beyond this, a syntax error is reported without reading on.
_WHITESPACE = re.compile(r"[ \t\n\r]*")


class JsonStream:
    """Applies `json` to one value at a time.

    Streaming parsers reject the NaN that Python's own `json.dump` writes.
    """

    def __init__(self, file: Any) -> None:
        head = file.read(CHUNK_BYTES)
        self._file, self._decoder = file, codecs.getincrementaldecoder(json.detect_encoding(head))()
        self._text, self._position = self._decoder.decode(head), 0

    def read_array_elements(self, keys: set[str]) -> Iterator[tuple[str, Any, str]]:
        """Yields each array's key with an element and its text, and adds the key to `keys`."""
        if self._peek() == "[":
            raise TypeError("its top level is a list")
        for _ in self._read_members("{", "}"):
            key, _text = self._read_value()
            self._expect(":")
            if self._peek() != "[":
                self._read_value()
                continue
            keys.add(key)
            for _ in self._read_members("[", "]"):
                yield key, *self._read_value()
        self._expect("")

    def _read_members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._position += 1
                yield
        self._expect(closing)

    def _read_value(self) -> tuple[Any, str]:
        self._peek()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._position)
            except json.JSONDecodeError:
                if len(self._text) > MAX_ELEMENT_CHARACTERS or not self._read_more():
                    raise
                continue
            # A number that is cut off, even at its point or exponent, continues in the next chunk.
            if end + 2 < len(self._text) or not self._read_more():
                text, self._position = self._text[self._position : end], end
                return value, text

    def _peek(self) -> str:
        """Skips whitespace. Returns the next character, or "" at the end of the file."""
        while True:
            self._position = _WHITESPACE.match(self._text, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _expect(self, character: str) -> None:
        if self._peek() != character:
            expected = repr(character) if character else "the end of the file"
            raise json.JSONDecodeError(f"Expecting {expected}", self._text, self._position)
        self._position += 1

    def _read_more(self) -> bool:
        # Doubling the buffer keeps the time linear for an element that is longer than a chunk.
        if data := self._file.read(max(CHUNK_BYTES, len(self._text) - self._position)):
            self._text = self._text[self._position :] + self._decoder.decode(data)
            self._position = 0
        return bool(data)
