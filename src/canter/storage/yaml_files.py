"""Reading and writing YAML."""

import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from canter.errors import ConfigError
from canter.storage.atomic import write_atomically
from canter.storage.limits import MALFORMED, TooLargeError, one_line, read_bytes, require_bounded

MAX_YAML_BYTES = 1_000_000
MAX_YAML_VALUES = 200_000
_MAX_TEXT, _MAX_DIGITS = 10_000_000, 400


class _Resolver(VersionedResolver):
    """YAML 1.2, where `1e-3` is a number, plus the booleans that people still type.

    Left as text, `continuous: no` would reach an env as a true value.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        plain = kind is ScalarNode and implicit[0]
        if plain and re.fullmatch("yes|no|on|off|true|false", value, re.IGNORECASE):
            return Tag(suffix="tag:yaml.org,2002:bool")
        return super().resolve(kind, value, implicit)


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> Any:
        """Aliases and merge keys are counted before anything is built from them."""
        require_bounded(node, _parts, MAX_YAML_VALUES, _MAX_TEXT)
        return super().construct_document(node)


def _parts(node: Node) -> str | Iterable[Node]:
    if node.tag == "tag:yaml.org,2002:int" and len(node.value) > _MAX_DIGITS:
        raise TooLargeError(f"it has a number of more than {_MAX_DIGITS} digits")
    is_mapping = isinstance(node, MappingNode)
    return itertools.chain.from_iterable(node.value) if is_mapping else node.value


Tags = Mapping[str, Callable[[list[Any]], Any]]
"""What to make of a list that has a tag."""


def _yaml(tags: Tags | None = None) -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = type("Constructor", (_Constructor,), {})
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
        with warnings.catch_warnings(action="ignore"):  # Those of the parser take many lines.
            return _yaml(tags).load(text)
    except TooLargeError as error:
        raise ConfigError(f"{source}: {error}.") from None
    except (YAMLError, *MALFORMED) as error:
        mark = getattr(error, "problem_mark", None)
        problem = one_line(getattr(error, "problem", None) or error)
        line = f", line {mark.line + 1}" if mark else ""
        raise ConfigError(f"{source}{line}: not valid YAML: {problem}") from None


def read_yaml(path: Path, tags: Tags | None = None) -> dict[str, Any]:
    """The mapping that a settings file holds."""
    text = read_bytes(path, MAX_YAML_BYTES, "a settings file")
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
