"""The one primitive that means something else while ``bo.fit`` runs."""

from __future__ import annotations

from typing import Final

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive
from bigops.core.types import FLOAT, TensorType, same_dtype


def _training_type(x: TensorType, *rest: TensorType, role: str, rate: float = 0.0) -> TensorType:
    check_choice("role", role, ("dropout", "statistic"))
    same_dtype(x, *rest, among=FLOAT)
    if [t.shape for t in rest] != [x.shape] * (role == "statistic"):
        raise GraphError(f"a {role} cannot take {', '.join(map(str, (x, *rest)))}.")
    if not 0 <= rate < 1:
        raise GraphError(f"the rate is at least 0 and less than 1, not {rate}.")
    return x


# Its first operand, which `simplify` puts in its place. During training, a "dropout" zeroes
# elements at `rate`, and a "statistic" is the mean over the rows of its second operand.
in_training: Final = Primitive(
    "in_training",
    _training_type,
    gradient=lambda g, out, x, *rest, **_: (g, *[None] * len(rest)),
    evaluate=lambda batch, x, *rest, **_: (x,),
    sets_level=True,
)
