"""The codec gives back what was stored, and refuses what the fields do not allow."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pytest

from fedgc import FedGCError
from fedgc.core.arrays import Indices, Matrix
from fedgc.core.codec import IndexInto, Range, Shape, load_dataclass, save_dataclass


@dataclass(frozen=True)
class Run:
    values: Annotated[Matrix, Shape("tags", "rows"), Range(-9, 9)]
    highest: Annotated[Indices, Shape("rows"), IndexInto("tags")] | None = None


@dataclass(frozen=True)
class Trial:
    tags: Annotated[list[str], Shape("tags")]
    runs: dict[str, Run]
    share: Annotated[float, Range(0, 1)] = 0.5


TRIAL = Trial(
    ["flow", "level"],
    {"a/b": Run(np.ones((2, 3)), np.array([0, 1, 1])), "c": Run(np.ones((2, 5), np.float32))},
)


def stored(trial, folder):
    save_dataclass(folder / "trial.npz", "trial", trial)
    return load_dataclass(folder / "trial.npz", "trial", Trial, "Make it again.")


def test_the_items_of_a_collection_share_outer_axes_and_keep_their_own(tmp_path):
    runs = stored(TRIAL, tmp_path).runs
    assert {name: run.values.shape for name, run in runs.items()} == {"a/b": (2, 3), "c": (2, 5)}
    assert runs["c"].highest is None
    assert runs["c"].values.dtype == np.float32


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tags": ["flow"]}, "shape of values"),
        ({"tags": ["flow", 7]}, "tags is not text"),
        ({"share": 1.5}, "share is not valid"),
        ({"share": np.nan}, "share is not valid"),
        ({"runs": {"a": Run(np.ones(2))}}, "shape of values"),
        ({"runs": {"a": Run(np.ones((2, 3), int))}}, "wrong kind of number"),
        ({"runs": {"a": Run(np.full((2, 3), 10.0))}}, "missing or huge"),
        ({"runs": {"a": Run(np.full((2, 3), np.nan))}}, "missing or huge"),
        ({"runs": {"a": Run(np.ones((2, 3)), np.array([0, 1]))}}, "shape of highest"),
        ({"runs": {"a": Run(np.ones((2, 3)), np.array([0, 1, 2]))}}, "unknown tag"),
    ],
)
def test_a_broken_declaration_is_named(tmp_path, change, cause):
    with pytest.raises(FedGCError, match=f"not a usable trial file: .*{cause}.* Make it again"):
        stored(replace(TRIAL, **change), tmp_path)
