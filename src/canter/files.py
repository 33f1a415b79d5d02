"""Writing files so that a crash never leaves half of one, and reading YAML."""

import contextlib
import io
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from canter.errors import ConfigError

MAX_YAML_BYTES = 1_000_000
MAX_YAML_VALUES = 200_000


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path` in one step.

    After a crash or a full disk, `path` holds either what it held before or the whole draft. The
    draft has a folder to itself, since libraries that write it may put their own beside it.
    """
    folder = path.with_name(f".draft-{secrets.token_hex(4)}")
    folder.mkdir()
    try:
        yield (draft := folder / path.name)
        draft.chmod(folder.stat().st_mode & 0o666)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)


def is_draft(path: Path) -> bool:
    return bool(re.fullmatch(r"\.draft-[0-9a-f]{8}", path.name))


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left."""
    for draft in filter(is_draft, folder.glob(".draft-*")):
        shutil.rmtree(draft, ignore_errors=True)


class _Resolver(VersionedResolver):
    """YAML 1.2, where `1e-3` is a number, plus the booleans that people still type.

    Left as text, `continuous: no` would reach an env as a true value.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        plain = kind is ScalarNode and implicit[0]
        if plain and re.fullmatch("yes|no|on|off|true|false", value, re.IGNORECASE):
            return Tag(suffix="tag:yaml.org,2002:bool")
        return super().resolve(kind, value, implicit)


Tags = Mapping[str, Callable[[list[Any]], Any]]
"""What to make of a list that has a tag."""


def _yaml(tags: Tags | None = None) -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = type("Constructor", (SafeConstructor,), {})
    for tag, make in (tags or {}).items():
        yaml.Constructor.add_constructor(
            tag, lambda reader, node, make=make: make(reader.construct_sequence(node, deep=True))
        )
    yaml.Resolver = _Resolver
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda data: True
    return yaml


def parse_yaml(text: str | bytes, source: object, tags: Tags | None = None) -> Any:
    try:
        data = _yaml(tags).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(str(getattr(error, "problem", None) or error).split())
        line = f", line {mark.line + 1}" if mark else ""
        raise ConfigError(f"{source}{line}: not valid YAML: {problem}") from None
    unvisited, count = [data], 0
    while unvisited:  # Aliases let a short text stand for an endless value.
        value = unvisited.pop()
        if isinstance(value, dict | list):
            count += len(value)
            unvisited += value.values() if isinstance(value, dict) else value
        if count > MAX_YAML_VALUES:
            raise ConfigError(f"{source}: more than {MAX_YAML_VALUES:,} values.")
    return data


def read_yaml(path: Path, tags: Tags | None = None) -> dict[str, Any]:
    """The mapping that a settings file holds."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if len(text) > MAX_YAML_BYTES:
        raise ConfigError(f"{path}: a settings file may hold {MAX_YAML_BYTES:,} bytes at most.")
    if not text.strip():
        raise ConfigError(f"{path}: the file is empty.")
    data = parse_yaml(text, path, tags)
    if not isinstance(data, dict | None):
        raise ConfigError(f"{path}: expected lines such as 'learning_rate: 1e-3'.")
    return {str(key): value for key, value in (data or {}).items()}


def write_yaml(path: Path, data: Mapping[str, Any]) -> None:
    text = io.BytesIO()
    _yaml().dump(data, text)
    write_atomically(path, text.getvalue())
