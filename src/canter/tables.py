"""Values for people to read: CSV in which users' text stays text, and scores of any size."""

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


def show_number(value: float, beside: float = 0.0) -> str:
    """With two decimals, unless it and the number that it stands `beside` are tiny or huge."""
    size = max(abs(value), abs(beside))
    return f"{value:.2f}" if size == 0 or 0.01 <= size < 1e12 else f"{value:.3g}"


def rounded_score(score: float) -> float:
    """Six decimals, as in SB3's monitor files, or six digits of a score too small for those."""
    return round(score, 6) if abs(score) >= 0.01 else float(f"{score:.6g}")
