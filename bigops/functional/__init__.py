"""Functions on values: what ``bo.maximum``, ``bo.cond`` and Python's operators build."""

from bigops.functional import arithmetic, control, manipulation, random, statistics, text, windows
from bigops.functional import operators as operators
from bigops.functional.arithmetic import *  # noqa: F403
from bigops.functional.control import *  # noqa: F403
from bigops.functional.einsum import einsum
from bigops.functional.manipulation import *  # noqa: F403
from bigops.functional.random import *  # noqa: F403
from bigops.functional.statistics import *  # noqa: F403
from bigops.functional.text import *  # noqa: F403
from bigops.functional.windows import *  # noqa: F403

__all__: list[str] = ["einsum"]
__all__ += arithmetic.__all__
__all__ += control.__all__
__all__ += manipulation.__all__
__all__ += random.__all__
__all__ += statistics.__all__
__all__ += text.__all__
__all__ += windows.__all__
