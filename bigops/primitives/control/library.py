"""A step of an imported model that runs in its own library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, NoReturn

from bigops.core.columns import Column
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.ir import Primitive, always
from bigops.core.types import TensorType
from bigops.storage.pickles import unpickle_code


def _evaluate(batch: Batch, *columns: Column, prepared: Any, **_: Any) -> Sequence[Column]:
    results: Sequence[Column] = prepared(batch, columns)
    return results


def _gradient(*values: Any, step: str, **_: Any) -> NoReturn:
    raise GraphError(f"{step} runs in its own library, so it has no gradient.")


# call: the bytes of a pickled function of a batch and its columns. results: dtypes and shapes.
# step, reason: what runs there and why, for the user.
library_step: Final = Primitive(
    "library_step",
    lambda *types, results, **_: tuple(TensorType(dtype, shape) for dtype, shape in results),
    gradient=_gradient,
    evaluate=_evaluate,
    can_fail=always,
    pure=False,
    prepare=lambda call, **_: unpickle_code(call.tobytes()),
)


def list_library_steps(function: Function) -> list[str]:
    """Each step that runs in its own library, with the reason."""
    found = (node.attrs for node in function.walk() if node.primitive is library_step)
    return list(dict.fromkeys(f"{attrs['step']}: {attrs['reason']}" for attrs in found))
