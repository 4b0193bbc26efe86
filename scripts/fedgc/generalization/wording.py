"""A client's held-out error in words for the owner of the site."""

from fedgc.generalization.holdout import Holdout
from fedgc.generalization.intervals import Estimate
from fedgc.generalization.splits import Blocking

# The share by which the error may grow on unseen data while the model is still said to hold.
_TOLERATED = 0.1
_VERDICTS = {
    "holds": "the model holds on data that it was not trained on",
    "worse": "the model does worse on data that it was not trained on",
    "unclear": "this record cannot tell whether the model holds on new data",
}


def verdict(result: Holdout) -> str:
    growth = result.error.over(result.train_risk)
    if growth.high <= _TOLERATED:
        return "holds"
    return "worse" if growth.low > 0 else "unclear"


def sentence(process: str, result: Holdout, simulated: bool) -> str:
    explained = 1 - result.test_risk / result.variance
    skill = f"{explained:.0%} of" if explained >= 0.005 else "none of"
    record = "one simulated record" if simulated else "one record"
    return (
        f"{process}: {_VERDICTS[verdict(result)]}. As an estimate from {record}, its squared "
        f"prediction error changes by {_change(result.error.over(result.train_risk))} from "
        f"training to unseen stretches, where it predicts {skill} the sensors' variance one step "
        "ahead. Training with the others, rather than alone, changes that error by "
        f"{_change(result.federation_cost.over(result.alone_test_risk))}."
    )


def cannot_estimate(process: str, reason: str) -> str:
    return f"{process}: fedgc cannot estimate whether the model holds on new data. {reason}"


def caveats(blocking: Blocking) -> list[str]:
    """What the sentences leave out, said once for all processes."""
    scope = (
        f"Each of {blocking.folds} stretches of the record was held out of FedGC's training in "
        "turn. The sensors' scaling, the state-space model and the learning rates were fitted to "
        "the whole record, so the error on wholly new data can be larger."
    )
    short_gap = (
        f"The plant's memory is longer than the gap of {blocking.gap} samples around each held-out "
        "stretch, so the intervals may be too narrow. A longer record helps."
    )
    return [scope, short_gap] if blocking.gap_is_short else [scope]


def _change(share: Estimate) -> str:
    value, low, high = (f"{x:+.1%}" for x in (share.value, share.low, share.high))
    return f"{value} (95% interval {low} to {high})"
