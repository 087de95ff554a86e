"""Work out the plain-data expressions in a config from their syntax tree. Nothing is compiled, imported or called."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from anchorbox.errors import AnchorboxError

_MAX_STEPS = 200_000
_MAX_NUMBER = 1e15
_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: float(base) ** exponent,
}


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would give. It matters only if the anchors turn out to depend on it."""

    where: str


def known(value: Any, name: str) -> Any:
    """`value`, unless some part of it is unknown."""
    pending, steps = [value], 0
    while pending:
        if isinstance(item := pending.pop(), Unknown):
            raise AnchorboxError(f"{name} depends on {item.where}, and configs are never run. Write its value out.")
        if (steps := steps + 1) > _MAX_STEPS:
            raise AnchorboxError(f"{name} holds more than {_MAX_STEPS:,} values.")
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return value


class Evaluator:
    """Knows literals, names, arithmetic, indexing, comprehensions and `dict(...)`. Tuples become lists."""

    def __init__(self, source: str) -> None:
        self._source, self._steps = source, 0

    def __call__(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        self._spend(1)
        try:
            return self._evaluate(node, names)
        except AnchorboxError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return self.unknown(node)

    def unknown(self, node: ast.expr | ast.stmt) -> Unknown:
        return Unknown(f"`{ast.unparse(node)[:60]}` ({self._source}, line {node.lineno})")

    def _spend(self, steps: float) -> None:
        self._steps += max(int(steps), 0)
        if self._steps > _MAX_STEPS:
            raise AnchorboxError(f"{self._source} describes more than {_MAX_STEPS:,} values, which no anchors need.")

    def _evaluate(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names[name]
            case ast.List(items) | ast.Tuple(items):
                return [self(item, names) for item in items]
            case ast.Set([ast.Set([inner])]):  # MMEngine's {{_base_.name}}.
                return self(inner, names)
            case ast.Dict(keys, values):
                result: dict[Any, Any] = {}
                for key, item in zip(keys, values, strict=True):
                    result |= self(item, names) if key is None else {self(key, names): self(item, names)}
                return result
            case ast.UnaryOp(ast.USub(), operand):
                return -self(operand, names)
            case ast.BinOp(left, sign, right):
                return self._arithmetic(type(sign), self(left, names), self(right, names))
            case ast.Attribute(owner, name):
                return self(owner, names)[name]
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                return self(owner, names)[slice(*(part and self(part, names) for part in (lower, upper, step)))]
            case ast.Subscript(owner, index):
                return self(owner, names)[self(index, names)]
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), items, [])]):
                return [self(item, {**names, name: each}) for each in self(items, names)]
            case ast.Call(ast.Name(function), arguments, keywords):
                return self._call(function, [self(each, names) for each in arguments], keywords, names)
        raise ValueError

    def _arithmetic(self, sign: type[ast.AST], left: Any, right: Any) -> Any:
        if isinstance(left, list) and sign in (ast.Add, ast.Mult):
            self._spend(len(left) + len(right) if sign is ast.Add else len(left) * right)
            return _ARITHMETIC[sign](left, right)
        if not all(isinstance(each, int | float) and abs(each) < _MAX_NUMBER for each in (left, right)):
            raise ValueError
        return _ARITHMETIC[sign](left, right)

    def _call(self, function: str, arguments: list[Any], keywords: list[ast.keyword], names: Mapping[str, Any]) -> Any:
        if function == "dict":
            result = dict(*arguments)
            for keyword in keywords:
                value = self(keyword.value, names)
                result |= {keyword.arg: value} if keyword.arg else value
            return result
        if function == "range":
            self._spend(len(range(*arguments)))
            return list(range(*arguments))
        if keywords:
            raise ValueError
        simple: dict[str, Callable[..., Any]] = {"int": int, "float": float, "len": len, "list": list, "tuple": list}
        return simple[function](*arguments)


def evaluate_text(text: str, source: str) -> Any:
    try:
        return Evaluator(source)(ast.parse(text.strip(), mode="eval").body, {})
    except (SyntaxError, MemoryError):
        return Unknown(f"`{text[:60]}` ({source})")
