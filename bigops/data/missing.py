"""What a null means to a float input."""

from __future__ import annotations

from bigops.core.errors import check_choice
from bigops.core.signature import MISSING, Signature


def null_is_nan(signature: Signature, missing: str | None) -> bool:
    """`missing` is what a call asks for. Without it, the graph's own rule holds."""
    check_choice("missing", rule := missing or signature.missing, MISSING)
    return rule == "nan"
