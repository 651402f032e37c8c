"""The primitives. Each has its type rule, NumPy kernel and gradient in one place."""

import importlib
import pkgutil

# A saved graph may name any primitive, so all register themselves up front.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
