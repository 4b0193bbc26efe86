"""The columns that mark rows as attack, and what their cells mean."""

import re

import numpy as np

from fedgc.core.arrays import Mask
from fedgc.reading.formats.cells import BLANK_WORDS
from fedgc.reading.formats.table import Table

_SURE_NAME = re.compile(r"(?i)(is[ _]?)?attack([ _](p\d+|flag|lab.*))?|normal ?/ ?attack|att_flag")
_LIKELY_NAME = re.compile(r"(?i)labels?|(is[ _]?)?anomaly")
# These are no sensors either, but they do not say which rows are normal.
FURTHER_LABEL = re.compile(
    r"(?i)(is.?)?(change.?point|anomal(y|ous)|attack|label|outlier|class|fault|failure|ground.?truth)"
    r"s?([\W_]*(type|id|number|class|flag|label))?|.*[\W_](label|anomaly|attack)"
)
_NORMAL = frozenset(["normal", "benign", "ok", "false", "no", "off", "inactive", "noattack"])
_ATTACK = frozenset(["attack", "anomaly", "abnormal", "fault", "true", "yes", "on", "active"])
_UNLABELLED = -999  # as in BATADAL
_UNKNOWN = (
    "neither normal (0) nor attack (1). Fix the cell, or set reading.label_columns to [] to use "
    "every row."
)


def is_label(table: Table, name: str) -> bool:
    is_likely = _LIKELY_NAME.fullmatch(name) and {*map(_meaning, table.levels(name)[0])} <= {0, 1}
    return bool(is_likely or _SURE_NAME.fullmatch(name))


def attack_rows(table: Table, names: list[str]) -> Mask:
    """The rows that any of these columns marks. An empty label means normal."""
    attack = np.zeros(len(table.lines), dtype=bool)
    for name in names:
        words, codes = table.levels(name)
        levels = list(map(_meaning, words))
        table.refuse(
            name, np.array([isinstance(level, str) for level in levels], bool)[codes], _UNKNOWN
        )
        if _UNLABELLED in levels:
            table.source.warn(f"rows in which {name} is {_UNLABELLED} were used as normal.")
        # Some data sets write 1 for normal and -1 for attack.
        normal = (1,) if set(levels) == {1, -1} else (0, _UNLABELLED)
        attack |= np.array([level not in normal for level in levels], dtype=bool)[codes]
    return attack


def _meaning(level: float | str) -> float | str:
    word = str(level).replace(" ", "")
    return 0 if word in _NORMAL or word in BLANK_WORDS else 1 if word in _ATTACK else level
