"""Functions on values: what ``bo.maximum``, ``bo.cond`` and Python's operators build."""

from bigops.functional import arithmetic, control, manipulation, operators, statistics  # noqa: F401
from bigops.functional.arithmetic import *  # noqa: F403
from bigops.functional.control import *  # noqa: F403
from bigops.functional.manipulation import *  # noqa: F403
from bigops.functional.statistics import *  # noqa: F403

__all__: list[str] = []
__all__ += arithmetic.__all__
__all__ += control.__all__
__all__ += manipulation.__all__
__all__ += statistics.__all__
