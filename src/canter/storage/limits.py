"""Limits that keep a small file from standing for something huge, and parsers that obey them."""

import ast
import json
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from canter.errors import ConfigError

MAX_DEPTH = 100
MAX_EXPRESSION_LENGTH = 10_000
MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RecursionError, TypeError, ValueError),
)
"""What Python and libraries raise when data does not have the form that its reader expects."""
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


class TooLargeError(ValueError):
    """Data passes a limit. Its reader adds the name of the file."""


def one_line(text: object, length: int = 300) -> str:
    """For a message that repeats text from a file."""
    line = " ".join(str(text)[: 10 * length].split())
    line = "".join(each if each.isprintable() else "?" for each in line)
    return line if len(line) <= length else f"{line[: length - 3]}..."


def read_bytes(path: Path, limit: int, noun: str) -> bytes:
    """A device or a pipe has no size to ask for, so the limit is on what is read."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if len(data) > limit:
        raise ConfigError(f"{path}: {noun} may hold {limit:,} bytes at most.")
    return data


def require_bounded(
    root: Any, parts: Callable[[Any], str | bytes | Iterable[Any]], values: int, text: int
) -> None:
    """Refuse data that is too large or too deep once everything that it shares is written out.

    `parts` gives the text of a value, or the values within it.
    """
    level, values_seen, text_seen = [root], 0, 0
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for inner in map(parts, level):
            if isinstance(inner, str | bytes):
                text_seen += len(inner)
            else:
                below += inner
            if values_seen + len(below) > values:
                raise TooLargeError(f"it stands for more than {values:,} values")
            if text_seen > text:
                raise TooLargeError(f"it stands for more than {text:,} bytes")
        if not below:
            return
        level, values_seen = below, values_seen + len(below)
    raise TooLargeError(_TOO_DEEP)


def parse_json(text: str | bytes) -> dict[str, Any]:
    """A JSON object that is shallow enough for any recursive function to walk."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise TooLargeError(_TOO_DEEP) from None
    if not isinstance(document, dict):
        raise ValueError("its JSON is not an object")
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        contents = (each.values() if type(each) is dict else each for each in level)
        level = [x for inner in contents for x in inner if type(x) is list or type(x) is dict]
        if not level:
            return document
    raise TooLargeError(_TOO_DEEP)


def parse_expression(text: str) -> ast.expr:
    """The syntax tree of a Python expression, or a `SyntaxError`. Nothing is evaluated."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as of a backslash in a path.
            return ast.parse(text, mode="eval").body
    except (ValueError, RecursionError, MemoryError) as error:  # How the parser's stack overflows.
        raise SyntaxError(error) from None
