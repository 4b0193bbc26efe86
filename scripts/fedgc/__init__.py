"""Which process of a plant drives which, and how sure that is, without pooling raw data.

The names in ``__all__`` are the public Python interface. Every submodule is private.
"""

from fedgc.errors import FedGCError

__version__ = "0.1.0"
__all__ = ["FedGCError", "__version__"]
