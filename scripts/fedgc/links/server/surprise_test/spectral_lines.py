"""Taking fixed cycles out of the surprises. Two sites that feel the same day would look linked."""

import numpy as np
from scipy import fft

from fedgc.links.server.surprise_test.stacking import Stack

_FALSE_LINE_RATE = 0.01
_POOLED_DEVIATIONS = 8
_MOST_SHARE = 0.1
_MOST_NAMED = 5


def remove_lines(stack: Stack) -> list[float]:
    """Notch from all series each frequency that stands out in one, or in their mean.

    It changes the stack's series in place, and returns the periods of the strongest lines.
    """
    length = len(stack.is_row)
    size = fft.next_fast_len(length, real=True)
    spectra = fft.rfft(stack.series, size)
    peak, pooled = np.zeros((2, spectra.shape[1]), dtype=np.float32)
    for series in np.flatnonzero(~stack.is_swing):
        power = np.abs(spectra[series]) ** 2 / np.float32(len(stack.rows))
        np.maximum(peak, power, out=peak)
        pooled += power
    # A white series' periodogram is exponential, so this bounds the chance of any false line.
    height = peak / np.log(np.count_nonzero(~stack.is_swing) * len(peak) / _FALSE_LINE_RATE)
    pooled -= np.median(pooled)
    deviation = 1.4826 * np.median(np.abs(pooled)) + 1e-9
    height = np.maximum(height, pooled / (_POOLED_DEVIATIONS * deviation))
    lines = np.flatnonzero(height > 1)
    lines = lines[np.argsort(-height[lines])][: int(_MOST_SHARE * len(peak))]
    if len(lines):
        spectra[:, lines] = 0
        for series, spectrum in zip(stack.series, spectra, strict=True):
            series[:] = fft.irfft(spectrum, size)[:length] * stack.is_row
    peaks = [line for i, line in enumerate(lines[:50]) if line and all(abs(lines[:i] - line) > 2)]
    return [size / int(line) for line in peaks[:_MOST_NAMED]]
