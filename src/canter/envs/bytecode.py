"""The names that a function reads and writes, from its bytecode."""

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_MUTATORS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "clear"}
_MUTATORS |= {"pop", "popleft", "remove", "discard", "put", "fill", "sort"}


class Use(NamedTuple):
    """An expression such as `config.levels.append`, as its names."""

    scope: str
    """Of its first name: `global`, `closure`, `import`, or empty for a local variable."""
    names: tuple[str, ...]
    assigns: bool = False
    """Whether its last name is assigned to."""
    mutates: bool = False
    """Whether an item or an attribute of it is, or one of `_MUTATORS` is called on it."""


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


@functools.lru_cache(maxsize=4096)
def uses_in(code: types.CodeType) -> set[Use]:
    """Each instruction of a chain of attributes and subscripts starts where its first name does."""
    uses: set[Use] = set()
    imported: dict[str, tuple[str, ...]] = {}
    for each in nested(code):
        chains: dict[Any, Use] = {}
        modules: list[str] = []
        for instruction in dis.get_instructions(each):
            operation, name = instruction.opname, instruction.argval
            start = instruction.positions and instruction.positions[::2]
            chain, stores = chains.get(start), operation.startswith("STORE")
            if operation in ("IMPORT_NAME", "IMPORT_FROM"):
                modules = [*modules[: operation == "IMPORT_FROM"], name]
            elif modules and operation in ("STORE_FAST", "STORE_DEREF"):
                imported[name] = tuple(modules)
                modules = modules[: len(modules) - 1]
            elif operation.endswith(("_GLOBAL", "_DEREF")) or operation.startswith("LOAD_FAST"):
                scope = {"GLOBAL": "global", "DEREF": "closure"}.get(operation.split("_")[1], "")
                first = name[0] if isinstance(name, tuple) else name
                chains[start] = Use(scope, (first,), stores)
                if first in imported and not stores:
                    chains[start] = Use("import", imported[first])
            elif chain and operation in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                names = chain.names if stores and chain.names[-1] == name else (*chain.names, name)
                mutates = chain.mutates or stores or name in _MUTATORS
                chains[start] = Use(chain.scope, names, stores, mutates)
            elif chain and operation in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"):
                chains[start] = chain._replace(mutates=True)
        uses.update(chains.values())
    return uses
