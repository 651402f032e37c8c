"""BigDL's operations, and for convenience the containers and Table layers of `nn`."""

from bigops.nn import containers, tables
from bigops.nn.containers import *  # noqa: F403
from bigops.nn.tables import *  # noqa: F403
from bigops.ops import (
    comparison,
    control,
    derivatives,
    elementwise,
    features,
    indexing,
    network,
    random,
    reductions,
    wrappers,
)
from bigops.ops.comparison import *  # noqa: F403
from bigops.ops.control import *  # noqa: F403
from bigops.ops.derivatives import *  # noqa: F403
from bigops.ops.elementwise import *  # noqa: F403
from bigops.ops.features import *  # noqa: F403
from bigops.ops.indexing import *  # noqa: F403
from bigops.ops.network import *  # noqa: F403
from bigops.ops.random import *  # noqa: F403
from bigops.ops.reductions import *  # noqa: F403
from bigops.ops.wrappers import *  # noqa: F403

__all__: list[str] = []
__all__ += comparison.__all__
__all__ += control.__all__
__all__ += elementwise.__all__
__all__ += features.__all__
__all__ += indexing.__all__
__all__ += network.__all__
__all__ += random.__all__
__all__ += reductions.__all__
__all__ += wrappers.__all__
__all__ += derivatives.__all__
__all__ += containers.__all__
__all__ += tables.__all__
