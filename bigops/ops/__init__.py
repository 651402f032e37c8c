"""BigDL's operations."""

from bigops.ops.control import *  # noqa: F403
from bigops.ops.elementwise import *  # noqa: F403
