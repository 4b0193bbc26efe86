"""Compiling per-sample loops with numba.

A recursion over time cannot be vectorised, so the library writes it as a plain loop and marks it
``@compiled``. Such a function is called a *kernel*. This module has that decorator, and the one
kernel that several packages share. Importing it loads numba, which is slow, so it is kept apart
from the other array helpers.
"""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numba
import numba.core.registry

from fedgc.core.arrays import Matrix

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Sums may be reordered so that they vectorise. NaN and infinity keep their meaning.
_FLOAT_FLAGS = {"reassoc", "contract"}


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function with numba, and cache its machine code on disk for later jobs.

    A kernel must not call a kernel of another file. numba renews the cache only when the function's
    own file changes, so it would go on running the other kernel's old code.
    """
    options = {"fastmath": _FLOAT_FLAGS, "error_model": "numpy", "nogil": True}
    # No kernel is called from C, and the wrapper for that takes much of the time to compile.
    options["no_cfunc_wrapper"] = True
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        # There is no place for a cache: the installation and the home folder are both read-only.
        return numba.njit(**options)(function)


def preload_numba() -> None:
    """Load numba's internal tables, which it would otherwise do at the first call of a kernel."""
    numba.core.registry.cpu_target.target_context.refresh()


@compiled
def linear_recursion(transition: Matrix, drive: Matrix) -> Matrix:
    """Run the recursion ``x[t] = transition x[t-1] + drive[t]``, from ``x[0] = drive[0]``.

    `transition` has shape (states, states). `drive` and the result have shape (samples, states).
    """
    states = drive.copy()
    for t in range(1, len(states)):
        for i in range(states.shape[1]):
            for j in range(states.shape[1]):
                states[t, i] += transition[i, j] * states[t - 1, j]
    return states
