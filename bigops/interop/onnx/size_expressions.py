"""Sizes that a file declares as arithmetic on other sizes, such as ``(n*k + k - 1)//k``."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any, Final

_LONGEST: Final = 200  # Characters. Without powers, that bounds the work.
_TRIAL_SIZES: Final = (2, 7, 64, 1_000_003)
_OPERATORS: Final[dict[type, Callable[..., Any]]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
# As SymPy and PyTorch write them.
_FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Max": max,
    "Min": min,
    "FloorDiv": operator.floordiv,
    "IntTrueDiv": operator.truediv,
}


def always_equals(text: str, size: int, known: Mapping[str, int], free: Collection[str]) -> bool:
    """Whether the expression gives `size`, whatever the sizes named in `free` are."""
    trials = (
        {name: trial + step * i for i, name in enumerate(sorted(free))} | dict(known)
        for trial in _TRIAL_SIZES
        for step in (1, trial)
    )
    try:
        expression = ast.parse(text if len(text) <= _LONGEST else "", mode="eval").body
        return all(_evaluate(expression, sizes) == size for sizes in trials)
    except (SyntaxError, ValueError, KeyError, TypeError, ArithmeticError):  # It is only a name.
        return False


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> Any:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return sizes[name]
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATORS[type(op)](_evaluate(operand, sizes))
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.Call(func=ast.Name(id=name), args=args):
            return _FUNCTIONS[name](*(_evaluate(arg, sizes) for arg in args))
    raise ValueError("not arithmetic")
