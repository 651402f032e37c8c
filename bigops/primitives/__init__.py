"""The primitives. Each has its type rule, NumPy kernel and gradient in one place."""

import importlib
import pkgutil

# A saved graph may name any primitive, so all register themselves up front.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
