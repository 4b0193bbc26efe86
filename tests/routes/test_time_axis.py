"""Every route reads a period and labels a row by the same rules."""

import pandas as pd
import pytest

from fedgc.core.messages import FedGCError
from fedgc.core.time_axis import TimeAxis, labels_to_store


def stamp(text):
    return pd.Timestamp(text).value // 1000


@pytest.mark.parametrize(
    ("zone", "end", "expected"),
    [
        (None, "2024-03-31", "2024-03-31 23:59:59.999999"),
        (None, "2024-03-31 00:00", "2024-03-31 00:00"),
        ("UTC", "2024-03-31T14:00+02:00", "2024-03-31 12:00"),
        # That day has 23 hours.
        ("Europe/Berlin", "2024-03-31", "2024-03-31 21:59:59.999999"),
    ],
)
def test_a_period_ends_at_its_time_or_with_its_whole_day(zone, end, expected):
    assert TimeAxis(True, zone).parse_period("2024-03-01", end)[1] == stamp(expected)


@pytest.mark.parametrize("end", ["", "soon", "2024-03-31T14:00+02:00"])
def test_local_times_refuse_a_zone_and_what_is_no_time(end):
    with pytest.raises(FedGCError, match="is no period"):
        TimeAxis(True).parse_period("2024-03-01", end)


def test_stored_labels_come_back_for_their_steps():
    stored = labels_to_store(pd.Index(list("abcdefghijkl")), [10, None, 2])
    axis = TimeAxis.from_stored(False, None, stored)
    assert axis.labels([2, 10]).tolist() == ["c", "k"]
    assert pd.isna(axis.optional_labels([10, None])).tolist() == [False, True]
