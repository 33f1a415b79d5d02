"""The errors that canter raises on purpose. Each says what was wrong and the way out."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

import numpy as np


class CanterError(Exception):
    """Base of every error below."""


class ConfigError(CanterError, ValueError):
    """A name, setting or combination that cannot work."""


class MissingExtraError(CanterError, ImportError):
    """An optional dependency is not installed."""


class PolicyFileError(CanterError, ValueError):
    """A policy file is missing, damaged or from a newer canter."""


class CheckpointError(CanterError, ValueError):
    """A checkpoint is missing or damaged, does not fit the run, or cannot be written."""


class ExportError(CanterError, ArithmeticError):
    """An exported model does not give the policy's actions."""


class EnvError(CanterError, RuntimeError):
    """An env raised, died, timed out or returned something unusable."""


class CopyError(EnvError):
    """A further copy of an env could not be built, though the first could."""


class WorkerError(CanterError, RuntimeError):
    """The workers of a study keep dying, or one of them failed."""


class DivergedError(CanterError, ArithmeticError):
    """Training made the weights NaN or infinite."""


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    """A `ConfigError` within starts with its source, such as a file, unless that is None."""
    try:
        yield
    except ConfigError as error:
        if source is None:
            raise
        raise ConfigError(f"{source}: {error}") from None


def brief(value: object) -> str:
    """A value for a message, on one short line."""
    with np.printoptions(threshold=8):
        text = " ".join(repr(value).split())
    return text if len(text) <= 120 else f"{text[:117]}..."


def missing_extra(what: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f'{what} needs the {extra} extra. Install it with: pip install "canter[{extra}]"'
    )


def unknown(kind: str, name: object, known: Iterable[object], where: str = "") -> ConfigError:
    """An error for a name that is not among `known`, with the nearest one that is."""
    by_lowercase = {str(choice).lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    message = f"unknown {kind} {name!r}{where and ' for ' + where}."
    if nearest:
        message += f" Did you mean {by_lowercase[nearest[0]]!r}?"
    elif 0 < len(by_lowercase) <= 30:
        message += f" Choose from: {', '.join(map(str, by_lowercase.values()))}."
    return ConfigError(message)
