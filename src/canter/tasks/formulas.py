"""Formulas over events, with `!`, `&`, `|`, parentheses, `True` and `False`."""

import ast
import re
from collections.abc import Container

from canter.errors import ConfigError
from canter.storage.limits import parse_expression

_WORDS = {"!": "not", "&": "and", "|": "or", "(": "(", ")": ")", "True": "True", "False": "False"}
_NODES = ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.Name, ast.Load, ast.Constant
_MAX_TOKENS = 400


class Formula:
    def __init__(self, text: str) -> None:
        tokens = re.findall(r"\w+|\S", text)
        self.text, self.events = text, [token for token in tokens if token not in _WORDS]
        numbered = (_WORDS.get(token) or f"e{self.events.index(token)}" for token in tokens)
        try:
            if len(tokens) > _MAX_TOKENS or not all(re.match(r"\w", name) for name in self.events):
                raise SyntaxError
            self._tree = parse_expression(" ".join(numbered))
            if not all(isinstance(node, _NODES) for node in ast.walk(self._tree)):
                raise SyntaxError
        except SyntaxError:
            raise ConfigError(
                f"{text[:80]!r} is not a formula such as 'a&!b|c', of up to {_MAX_TOKENS} symbols."
            ) from None

    def __call__(self, true: Container[str]) -> bool:
        def holds(node: ast.expr) -> bool:
            match node:
                case ast.BoolOp(operator, parts):
                    return (all if isinstance(operator, ast.And) else any)(map(holds, parts))
                case ast.UnaryOp(_, part):
                    return not holds(part)
                case ast.Name(name):
                    return self.events[int(name[1:])] in true
            return bool(ast.literal_eval(node))

        return holds(self._tree)
