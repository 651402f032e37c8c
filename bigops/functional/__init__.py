"""Functions on values: what ``bo.maximum``, ``bo.cond`` and Python's operators build."""

from typing import TYPE_CHECKING

from bigops.functional import (
    arithmetic,
    control,
    creation,
    key_search,
    linear,
    manipulation,
    media,
    random,
    sets,
    statistics,
    text,
    windows,
)
from bigops.functional import operators as operators
from bigops.functional.arithmetic import *  # noqa: F403
from bigops.functional.control import *  # noqa: F403
from bigops.functional.creation import *  # noqa: F403
from bigops.functional.einsum import einsum as einsum
from bigops.functional.key_search import *  # noqa: F403
from bigops.functional.linear import *  # noqa: F403
from bigops.functional.manipulation import *  # noqa: F403
from bigops.functional.media import *  # noqa: F403
from bigops.functional.random import *  # noqa: F403
from bigops.functional.records import records as records
from bigops.functional.sets import *  # noqa: F403
from bigops.functional.statistics import *  # noqa: F403
from bigops.functional.text import *  # noqa: F403
from bigops.functional.windows import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers cannot read a computed list, and follow the imports above.
    _FAMILIES = (
        arithmetic,
        control,
        creation,
        linear,
        manipulation,
        media,
        random,
        key_search,
        sets,
        statistics,
        text,
        windows,
    )
    __all__ = ["einsum", "records", *(name for family in _FAMILIES for name in family.__all__)]
