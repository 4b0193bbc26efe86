"""The columns that mark rows as attack, and what their cells mean."""

import re

import numpy as np
from numpy.typing import NDArray

from fedgc.core.errors import FedGCError
from fedgc.reading.formats.arrow import distinct
from fedgc.reading.formats.cells import BLANK_WORDS
from fedgc.reading.formats.table import Table
from fedgc.reading.notes import Notes, quoted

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


def is_label(table: Table, name: str) -> bool:
    if _SURE_NAME.fullmatch(name):
        return True
    if not _LIKELY_NAME.fullmatch(name):
        return False
    return all(_level(word) in (0, 1) for word in distinct(table.columns[name])[0])


def attack_rows(table: Table, names: list[str], notes: Notes) -> NDArray[np.bool_]:
    """The rows that any of these columns marks. An empty label means normal."""
    attack = np.zeros(len(table.lines), dtype=bool)
    for name in names:
        words, codes = distinct(table.columns[name])
        levels = [_level(word) for word in words]
        if None in levels:
            unknown = levels.index(None)
            raise FedGCError(
                f"{table.place((codes == unknown).argmax())}: the label {name} is "
                f"{quoted(words[unknown])}, neither normal (0) nor attack (1). Fix the cell, or "
                "set reading.label_columns to [] to use every row."
            )
        if _UNLABELLED in levels:
            notes.warnings.append(
                f"{table.source}: rows in which {name} is {_UNLABELLED} have no label. "
                "They were used as normal."
            )
        # Some data sets write 1 for normal and -1 for attack.
        normal = (1,) if set(levels) == {1, -1} else (0, _UNLABELLED)
        attack |= np.array([level not in normal for level in levels], dtype=bool)[codes]
    return attack


def _level(cell: str) -> float | None:
    word = "".join(cell.split()).casefold()
    if word in _NORMAL or word in BLANK_WORDS:
        return 0
    if word in _ATTACK:
        return 1
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return None
