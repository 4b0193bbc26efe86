"""Which process of a plant drives which, and how sure that is, without pooling raw data.

The names in ``__all__`` are the public Python interface. Everything else is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedgc.core.messages import FedGCError, FedGCWarning

if TYPE_CHECKING:
    from fedgc import finite
    from fedgc.api import (
        find_changes,
        find_edges,
        find_oscillations,
        fit,
        identify,
        load,
        read,
        train,
    )
    from fedgc.federated.state_space import StateSpace

__version__ = "0.4.0"
__all__ = [
    "FedGCError",
    "FedGCWarning",
    "StateSpace",
    "__version__",
    "find_changes",
    "find_edges",
    "find_oscillations",
    "finite",
    "fit",
    "identify",
    "load",
    "read",
    "train",
]


def __getattr__(name: str) -> Any:
    # The public names load when first used. Every job imports this package, and few of them need
    # pandas or the methods.
    if name == "finite":
        return importlib.import_module("fedgc.finite")
    if name == "StateSpace":
        return importlib.import_module("fedgc.federated.state_space").StateSpace
    if name in __all__:
        return getattr(importlib.import_module("fedgc.api"), name)
    raise AttributeError(f"module 'fedgc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
