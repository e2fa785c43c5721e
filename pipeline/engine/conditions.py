"""Conditions on tags, such as `Run`, `speed > 100` or `"Flow Rate" > 5 and not valve`."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from millwatch.schemas.errors import Refusal

MAX_LENGTH = 500

_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.USub: np.negative,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}

_Term = Callable[[dict[str, np.ndarray]], Any]


class Condition:
    """Python's expression syntax, read and never run. A quoted string is a tag's name."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tags: list[str] = []
        if len(text) > MAX_LENGTH:
            raise Refusal(f"the condition {text[:40]!r}... is over {MAX_LENGTH} characters long")
        try:
            self._term = self._compile(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, KeyError):
            raise Refusal(
                f"cannot read the condition {text!r}: use tags, numbers, + - * /, comparisons, "
                "abs(), and, or, not, and put quotes around a tag with spaces"
            ) from None
        if not self.tags:
            raise Refusal(f"the condition {text!r} names no tag")

    def holds(self, columns: dict[str, np.ndarray], unknown: bool) -> np.ndarray:
        """(rows,) bool. Rows where one of its tags has no value get `unknown`."""
        with np.errstate(all="ignore"):
            truth = self._term(columns) != 0
        missing = reduce(np.logical_or, (np.isnan(columns[tag]) for tag in self.tags))
        return np.where(missing, unknown, truth)

    def _compile(self, node: ast.expr) -> _Term:
        match node:
            case ast.Name(id="true" | "false" as word):
                return lambda _: float(word == "true")
            case ast.Constant(value=str(tag)):
                return self._tag(tag)
            case ast.Name() | ast.Attribute():
                return self._tag(ast.unparse(node))
            case ast.Constant(value=int(number) | float(number)):
                return lambda _: float(number)
            case ast.Call(func=ast.Name(id="abs"), args=[argument], keywords=[]):
                return _applied(np.abs, self._compile(argument))
            case ast.UnaryOp(op=op, operand=operand):
                return _applied(_OPERATIONS[type(op)], self._compile(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return _applied(_OPERATIONS[type(op)], self._compile(left), self._compile(right))
            case ast.BoolOp(op=op, values=values):
                return _folded(_OPERATIONS[type(op)], [self._compile(value) for value in values])
            case ast.Compare(left=left, ops=ops, comparators=others):
                terms = [self._compile(term) for term in (left, *others)]
                links = [
                    _applied(_OPERATIONS[type(op)], *terms[i : i + 2]) for i, op in enumerate(ops)
                ]
                return _folded(np.logical_and, links)
        raise SyntaxError

    def _tag(self, tag: str) -> _Term:
        self.tags.append(tag)
        return lambda columns: columns[tag]


def _applied(operation: Callable[..., Any], *terms: _Term) -> _Term:
    return lambda columns: np.asarray(operation(*(term(columns) for term in terms)), float)


def _folded(operation: Callable[..., Any], terms: list[_Term]) -> _Term:
    return reduce(lambda left, right: _applied(operation, left, right), terms)
