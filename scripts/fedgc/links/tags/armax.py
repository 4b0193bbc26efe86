"""The model behind a step response: ``A(q) y = B(q) u + (1 - c/q) e``, with orders from the data.

White noise on the target's sensor is a moving average in the equation's error. Least squares
(ARX, c = 0) takes it for faster dynamics, and so misjudges both the delay and the gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.compiled import compiled
from fedgc.core.regression import NEGLIGIBLE, LagWindow, regress, residual_weights, windows_in

SOURCE, TARGET = 0, 1
# What a regressor must gain, in χ² units. The delay must be sure; the shape may have one to spare.
_PRICE_OF_DELAY, _PRICE_OF_SHAPE = 8.0, 3.0
# Values of c, closer towards 1, where the fit is most sensitive. So few steps are then needed.
_FIRST_GUESSES = (0, 0.45, 0.75, 0.9, 0.97)
_NEWTON_STEPS = 2
# The orders are chosen on this many rows. The estimate takes all.
_ENOUGH_ROWS = 20_000


@dataclass(frozen=True)
class ArmaxModel:
    delay: int
    own: list[LagWindow]
    driving: list[LagWindow]
    c: float
    cost: float


@dataclass(frozen=True)
class Regression:
    """
    Attributes
    ----------
    sums : (columns, time + 1) the running sums of the source, the target and what is held still
    rows : those that have the past for every lag window
    ends : of the windows that cover a column's memory
    given : the windows that are in every model
    """

    sums: Matrix
    rows: Indices
    ends: Indices
    given: list[LagWindow]

    def chosen(self, delays: range) -> ArmaxModel:
        """The best delay, and then the best orders for it."""
        parts = np.array_split(self.rows, 20)
        part = np.concatenate([rows[: _ENOUGH_ROWS // len(parts)] for rows in parts])
        few = replace(self, rows=part)
        rough = few._refined(few._best(delays, _FIRST_GUESSES, _PRICE_OF_DELAY))
        delay = few._best(delays, [rough.c], _PRICE_OF_DELAY).delay if rough.c else rough.delay
        return few._refined(few._best([delay], sorted({0, rough.c}), _PRICE_OF_SHAPE))

    def estimate(self, model: ArmaxModel) -> tuple[Vector, Matrix]:
        """The own and driving slopes, and White's covariance of them."""
        slopes, inverse, design, errors = self._newton_step(model)
        wanted, (rows, terms) = len(model.own) + len(model.driving), design.shape
        influence = design @ inverse[:, :wanted] * errors[:, None]
        return slopes[:wanted], influence.T @ influence * rows / (rows - terms)

    def _newton_step(self, model: ArmaxModel) -> tuple[Vector, Matrix, Matrix, Vector]:
        """The slopes and last the step in c, their inverse Gram matrix, its design, the errors."""
        windows = [*model.own, *model.driving, *self.given, (TARGET, 0, 0)]
        values = self._filtered(self._values(windows), model.c)
        gram, target = values.T @ values, values[:, -1].copy()
        errors = values @ residual_weights(gram, len(gram) - 1)
        # The derivative of the prediction by c takes the target's place.
        before = np.roll(errors, 1) * self._follows[:, None] * bool(model.c)
        values[:, -1:] = -self._filtered(before, model.c)
        gram[-1] = gram[:, -1] = values[:, -1] @ values
        inverse = regress(gram + NEGLIGIBLE * np.diag(np.diag(gram)), np.eye(len(gram)))
        return inverse @ (target @ values), inverse, values, errors[:, 0]

    def _refined(self, model: ArmaxModel) -> ArmaxModel:
        for _ in range(_NEWTON_STEPS if model.c else 0):
            # At most half-way to 1, where a full step would overshoot.
            c = min(model.c + self._newton_step(model)[0][-1], (1 + model.c) / 2)
            model = replace(model, c=max(float(c), 0))
        return model

    def _best(self, delays: Sequence[int], guesses: Sequence[float], price: float) -> ArmaxModel:
        own, last = windows_in(TARGET, self.ends), delays[-1]
        driving = [(SOURCE, k, k) for k in delays[:-1]] + windows_in(SOURCE, self.ends, last - 1)
        values = self._values([*self.given, *own, *driving, (TARGET, 0, 0)])
        grams = []
        for c in guesses:
            gram = (filtered := self._filtered(values, c)).T @ filtered / len(self.rows)
            weights = residual_weights(gram, len(self.given))
            grams.append(
                weights.T @ gram @ weights
                + NEGLIGIBLE * np.diag(np.diag(gram)[len(self.given) :] + 1)
            )
        models, size = [], len(self.ends)
        for order in range(1, len(own) + 1):
            # One Cholesky factor holds the fits on the first one, two, ... of the source's windows.
            used = np.array(
                [[*range(order), *(len(own) + i + np.arange(size)), -1] for i in range(len(delays))]
            )
            lower = np.linalg.cholesky(np.array(grams)[:, used[:, :, None], used[:, None]])
            left = np.cumsum(lower[..., -1, :order:-1] ** 2, axis=-1)[..., ::-1]
            terms = order + np.arange(size) + np.sign(guesses)[:, None, None]
            costs = len(self.rows) * np.log(left) + price * terms
            guess, first, more = np.unravel_index(costs.argmin(), costs.shape)
            taken = driving[first : first + more + 1]
            models.append(
                ArmaxModel(delays[first], own[:order], taken, guesses[guess], costs.min())
            )
        return min(models, key=lambda model: model.cost)

    def _values(self, windows: Sequence[LagWindow]) -> Matrix:
        return _window_sums(self.sums, self.rows, np.array(windows))

    def _filtered(self, values: Matrix, c: float) -> Matrix:
        """Through ``1 / (1 - c/q)``, afresh after each break."""
        return _recursion(values, c * self._follows) if c else values

    @cached_property
    def _follows(self) -> Vector:
        return 1.0 * (np.diff(self.rows, prepend=-2) == 1)


@compiled
def _window_sums(sums: Matrix, rows: Indices, windows: Indices) -> Matrix:
    values = np.empty((len(rows), len(windows)))
    for t in range(len(rows)):
        for i in range(len(windows)):
            column, near, far = windows[i, 0], windows[i, 1], windows[i, 2]
            values[t, i] = sums[column, rows[t] + 1 - near] - sums[column, rows[t] - far]
    return values


@compiled
def _recursion(values: Matrix, poles: Vector) -> Matrix:
    filtered, state = np.empty(values.shape), np.zeros(values.shape[1])
    for t in range(len(values)):
        for i in range(len(state)):
            state[i] = values[t, i] + poles[t] * state[i]
            filtered[t, i] = state[i]
    return filtered
