"""A client's held-out error in words for the owner of the site."""

from fedgc.study.holdout.comparison import Holdout
from fedgc.study.holdout.intervals import Estimate
from fedgc.study.holdout.splits import Blocking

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
    # One very bad block widens the interval past zero, even when every block is bad.
    is_always_worse = result.block_errors.min() > _TOLERATED * result.train_risk
    return "worse" if growth.low > 0 or is_always_worse else "unclear"


def sentence(process: str, result: Holdout, simulated: bool) -> str:
    explained = 1 - result.test_risk / result.variance
    skill = f"{explained:.0%} of" if explained >= 0.005 else "none of"
    worst = result.block_errors.max() / result.train_risk
    record = "one simulated record" if simulated else "one record"
    return (
        f"{process}: {_VERDICTS[verdict(result)]}. As an estimate from {record}, its squared "
        f"prediction error changes by {_change(result.error.over(result.train_risk))} from "
        f"training to unseen stretches, and by {worst:+.1%} "
        f"on the worst. One step ahead, it predicts {skill} the variance of unseen data. Training "
        "with the others, rather than alone, changes the unseen error by "
        f"{_change(result.federation_cost.over(result.alone_test_risk))}."
    )


def cannot_estimate(process: str, reason: str) -> str:
    return f"{process}: fedgc cannot estimate whether the model holds on new data. {reason}"


def caveats(blocking: Blocking, private: bool) -> list[str]:
    """What the sentences leave out, said once for all processes."""
    scope = (
        f"Each of {blocking.folds} stretches of the record was held out in turn, while the rest "
        "was used to fit and train the model. Conditions that the record does not show are not "
        "covered."
    )
    short_gap = (
        f"The plant's memory is longer than the gap of {blocking.gap} samples around each held-out "
        "stretch, so the intervals may be too narrow. A longer record helps."
    )
    noiseless = (
        "These figures are for training without privacy's clipping and noise. The privately "
        "trained model can do worse, and the privacy budget does not cover these figures."
    )
    applies = {scope: True, short_gap: blocking.gap_is_short, noiseless: private}
    return [text for text, is_needed in applies.items() if is_needed]


def _change(share: Estimate) -> str:
    # An error cannot fall by more than all of itself.
    value, low, high = (f"{x:+.1%}" for x in (share.value, max(share.low, -1), share.high))
    return f"{value} (95% interval {low} to {high})"
