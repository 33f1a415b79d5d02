"""The Python expressions in RL Zoo's settings, which are parsed and never evaluated."""

import ast
import math
from typing import Any

from canter.errors import ConfigError
from canter.storage.limits import MALFORMED, MAX_EXPRESSION_LENGTH, one_line, parse_expression

_CONSTANTS = {"np.pi": math.pi, "np.inf": math.inf, "math.pi": math.pi, "math.inf": math.inf}


def parse(text: str, name: str, *, names: bool = True) -> Any:
    """Literals and `dict(...)`. With `names`, a name such as `nn.ReLU` stays as text."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ConfigError(f"{name} may be {MAX_EXPRESSION_LENGTH:,} characters long at most.")

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Call(ast.Name("dict"), [], keywords) if all(each.arg for each in keywords):
                return {each.arg: value(each.value) for each in keywords}
            case ast.Dict(keys, values):
                return {ast.literal_eval(k): value(v) for k, v in zip(keys, values, strict=True)}  # type: ignore[arg-type]
            case ast.List(items) | ast.Tuple(items):
                return (list if isinstance(node, ast.List) else tuple)(map(value, items))
            case ast.Name() | ast.Attribute():
                if (dotted := ast.unparse(node)) in _CONSTANTS:
                    return _CONSTANTS[dotted]
                if names and all(part.isidentifier() for part in dotted.split(".")):
                    return dotted
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise ConfigError(
                f"{name} holds {one_line(ast.unparse(node))}, and canter evaluates no code. "
                "It reads numbers, quoted text, lists and dict(...)."
            ) from None

    try:
        return value(parse_expression(f"({text.strip()}\n)"))
    except ConfigError:
        raise
    except (SyntaxError, *MALFORMED):
        raise ConfigError(
            f"{name} is not a Python expression that canter reads: {one_line(text)}"
        ) from None
