"""CSV in which users' text stays text."""

import csv
import io
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, row) for row in rows)
    return text.getvalue().encode()


def as_cell(value: Any) -> Any:
    """A missing value stays empty, and text that a spreadsheet would run as a formula is quoted."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, numbers.Number):
        return value
    text = str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
