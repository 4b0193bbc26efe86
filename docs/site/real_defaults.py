"""A Griffe extension, so that a signature shows 0.05 and not the private name that holds it."""

import inspect
import pkgutil
from typing import Any

import griffe

_MODULES = ("fedgc.api", "fedgc.plant", "fedgc.federated.result")


class RealDefaults(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        named = [x for x in func.parameters if isinstance(x.default, griffe.Expr)]
        if named and func.docstring and func.module.path.startswith(_MODULES):
            real = inspect.signature(pkgutil.resolve_name(func.path)).parameters
            for parameter in named:
                parameter.default = repr(real[parameter.name].default)
