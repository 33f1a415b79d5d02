"""Errors of envs, in words that read the same from any process."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from pathlib import Path

import gymnasium

from canter.envs.forms import BadOutputError
from canter.envs.wrappers import OLD_API
from canter.errors import CanterError, ConfigError, EnvError

_PACKAGE, _GYMNASIUM = f"{Path(__file__).parents[2]}{os.sep}", gymnasium.__path__[0]
_OLD_API_SYMPTOM = "(expected 5, got 4)"


@contextlib.contextmanager
def blaming_env(index: int, when: str) -> Iterator[None]:
    try:
        yield
    except CanterError:
        raise
    except (Exception, SystemExit) as error:
        raise failure(index, when, error) from error


def failure(index: int, when: str, error: BaseException) -> EnvError:
    """With the env's own part of the traceback."""
    heading = f"env {index} failed {when}:"
    if isinstance(error, BadOutputError | ConfigError):
        return EnvError(f"{heading} {error}")
    report = traceback.TracebackException.from_exception(error)
    raised_by_caller = report.stack[-1].filename.startswith((_PACKAGE, _GYMNASIUM))
    if raised_by_caller and _OLD_API_SYMPTOM in str(error):
        return EnvError(f"{heading} {error}. {OLD_API}")
    ours = (_PACKAGE, contextlib.__file__, "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return EnvError(f"{heading}\n{''.join(report.format()).rstrip()}")


def same_instance_error(name: str) -> ConfigError:
    return ConfigError(
        f"{name} gave the same env twice, so its copies would share one state. "
        "Give an id, a class, or a factory that makes a new env on each call."
    )
