"""The model behind a step response: ``A(q) y = B(q) u + (1 - c/q) e``, with orders from the data.

White noise on the target's sensor is a moving average in the equation's error. Least squares
(ARX, c = 0) takes it for faster dynamics, and so misjudges both the delay and the gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dtbtrs

from fedgc.core.arrays import Indices, Matrix, Vector
from fedgc.core.lagged_moments import NEGLIGIBLE, Box, boxes_in, regress, residual_weights

SOURCE, TARGET = 0, 1
# What a regressor must gain, in χ² units. The delay must be sure; the shape may have one to spare.
_PRICE_OF_DELAY, _PRICE_OF_SHAPE = 8.0, 3.0
_FIRST_GUESSES = (0, 0.45, 0.75, 0.9, 0.97)
_LARGEST_C = 0.995
_NEWTON_STEPS = 2
# The orders are chosen on this many rows. The estimate takes all.
_ENOUGH_ROWS = 20_000


@dataclass(frozen=True)
class Model:
    delay: int
    own: list[Box]
    driving: list[Box]
    c: float
    cost: float


@dataclass(frozen=True)
class Regression:
    """
    Attributes
    ----------
    sums : (columns, time + 1) the running sums of the source, the target and what is held still
    rows : those that have the past for every box
    ends : of the boxes that cover a column's memory
    given : the boxes that are in every model
    """

    sums: Matrix
    rows: Indices
    ends: Indices
    given: list[Box]

    def chosen(self, delays: range) -> Model:
        """The best delay, and then the best orders for it."""
        parts = np.array_split(self.rows, 20)
        part = np.concatenate([rows[: _ENOUGH_ROWS // len(parts)] for rows in parts])
        few = replace(self, rows=part)
        rough = few._refined(few._best(delays, _FIRST_GUESSES, _PRICE_OF_DELAY))
        delay = few._best(delays, [rough.c], _PRICE_OF_DELAY).delay if rough.c else rough.delay
        return few._refined(few._best([delay], sorted({0, rough.c}), _PRICE_OF_SHAPE))

    def estimate(self, model: Model) -> tuple[Vector, Matrix, float]:
        """By a Gauss-Newton step: the own and driving slopes, White's covariance of them, and c."""
        boxes = [*model.own, *model.driving, *self.given]
        values = self._filtered(self._values([*boxes, (TARGET, 0, 0)]), model.c)
        design, target = values[:-1], values[-1].copy()
        gram, wanted = values @ values.T, len(model.own) + len(model.driving)
        errors = target - regress(gram[:-1, :-1], gram[:-1, -1]) @ design
        # The derivative of the prediction by c takes the target's place.
        before = np.append(0, errors[:-1] * (np.diff(self.rows) == 1))
        values[-1] = -self._filtered(before[None], model.c)[0] * bool(model.c)
        gram[-1] = gram[:, -1] = values @ values[-1]
        inverse = regress(gram + NEGLIGIBLE * np.diag(np.diag(gram)), np.eye(len(gram)))
        slopes = inverse @ (values @ target)
        influence = inverse[:wanted] @ values * errors
        covariance = influence @ influence.T * len(target) / (len(target) - len(gram))
        return slopes[:wanted], covariance, float(np.clip(model.c + slopes[-1], 0, _LARGEST_C))

    def _refined(self, model: Model) -> Model:
        for _ in range(_NEWTON_STEPS if model.c else 0):
            # At most half-way to 1, where a full step would overshoot.
            model = replace(model, c=min(self.estimate(model)[2], (1 + model.c) / 2))
        return model

    def _best(self, delays: Sequence[int], guesses: Sequence[float], price: float) -> Model:
        own, last = boxes_in(TARGET, self.ends), delays[-1]
        driving = [(SOURCE, k, k) for k in delays[:-1]] + boxes_in(SOURCE, self.ends, last - 1)
        values = self._values([*self.given, *own, *driving, (TARGET, 0, 0)])
        grams = []
        for c in guesses:
            gram = (filtered := self._filtered(values, c)) @ filtered.T / len(self.rows)
            weights = residual_weights(gram, len(self.given))
            grams.append(
                weights.T @ gram @ weights
                + NEGLIGIBLE * np.diag(np.diag(gram)[len(self.given) :] + 1)
            )
        models, size = [], len(self.ends)
        for order in range(1, len(own) + 1):
            # One Cholesky factor holds the fits on the first one, two, ... of the source's boxes.
            used = np.array(
                [[*range(order), *(len(own) + i + np.arange(size)), -1] for i in range(len(delays))]
            )
            lower = np.linalg.cholesky(np.array(grams)[:, used[:, :, None], used[:, None]])
            left = np.cumsum(lower[..., -1, :order:-1] ** 2, axis=-1)[..., ::-1]
            terms = order + np.arange(size) + np.sign(guesses)[:, None, None]
            costs = len(self.rows) * np.log(left) + price * terms
            guess, first, more = np.unravel_index(costs.argmin(), costs.shape)
            taken = driving[first : first + more + 1]
            models.append(Model(delays[first], own[:order], taken, guesses[guess], costs.min()))
        return min(models, key=lambda model: model.cost)

    def _values(self, boxes: Sequence[Box]) -> Matrix:
        values = np.empty((len(boxes), len(self.rows)))
        for into, (column, near, far) in zip(values, boxes, strict=True):
            sums = self.sums[column]
            np.subtract(sums[self.rows + 1 - near], sums[self.rows - far], out=into)
        return values

    def _filtered(self, values: Matrix, c: float) -> Matrix:
        """Through ``1 / (1 - c/q)``, afresh after each break."""
        if not c:
            return values
        band = np.array([np.ones(len(self.rows)), np.append(-c * (np.diff(self.rows) == 1), 0)])
        return dtbtrs(band, values.T, uplo="L", diag="U")[0].T
