"""Atomic writes and YAML, from `canter.storage`."""

from canter.storage.atomic import is_draft, remove_drafts, replacing, write_atomically
from canter.storage.yaml_files import parse_yaml, read_yaml, write_yaml

__all__ = [
    "is_draft",
    "parse_yaml",
    "read_yaml",
    "remove_drafts",
    "replacing",
    "write_atomically",
    "write_yaml",
]
