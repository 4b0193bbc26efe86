"""What loggers do to their files: codes, words, signs, batches, code pages and unsound clocks."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from fedgc.core.messages import FedGCError
from fedgc.reading.new_data import read_new_columns
from support.exports import assert_holds, plant_values, read, times, write_lines
from support.swat import write_workbook

ROWS = 200
VALUES = (plant_values(ROWS)[:, [0, 1, 3, 4]] / [50, 1, 50, 1] + [0, 0, 30, 0]).round(2)
NAMES = ["A_flow", "A_temp", "B_flow", "B_temp"]
START = datetime(2024, 3, 14, 22)
CLOCK = times(ROWS, START, 60)
EVERYTHING = {"all": ["*"]}


@pytest.fixture
def load(tmp_path):
    def load(lines, separator=",", **settings):
        path = write_lines(tmp_path / "a.csv", lines, separator)
        return read(path, processes=EVERYTHING, **settings)

    return load


def table(values=VALUES, **first):
    """The `first` columns, by default a clock, and then the values."""
    first = first or {"time": CLOCK}
    rows = zip(*first.values(), values.tolist(), strict=True)
    return [[*first, *NAMES], *([*cells, *row] for *cells, row in rows)]


def long(lines):
    (*first, _, _, _, _), *rows = lines
    cells = ([*row[:-4], *pair] for row in rows for pair in zip(NAMES, row[-4:], strict=True))
    return [[*first, "tag", "value"], *cells]


def with_holes(cells):
    """Values with these cells, by row, in the first column, and what holding makes of them."""
    written, held = VALUES.astype(object), VALUES.copy()
    for row, cell in cells.items():
        written[row, 0], held[row, 0] = cell, held[row - 1, 0]
    return written, held


@pytest.mark.parametrize("fine", [slice(0, 60), slice(70, 100), slice(139, 199), slice(70, 80)])
@pytest.mark.parametrize("layout", [list, long])
def test_a_finer_stretch_gives_a_row_for_each_interval(load, fine, layout):
    gaps = np.full(ROWS - 1, 300)
    gaps[fine] = 60
    seconds = np.append(0, np.cumsum(gaps))
    result = load(layout(table(time=[START + timedelta(seconds=int(s)) for s in seconds])))
    assert_holds(result, VALUES[seconds % 300 == 0], NAMES)
    assert "the interval changes" in result[0].left_out[0]


@pytest.mark.parametrize(("first", "second", "cure"), [(40, 60, "1min"), (60, 600, "10min")])
def test_any_other_change_of_interval_is_named(load, first, second, cure):
    seconds = np.cumsum([first] * 120 + [second] * 80)
    record, _ = load(table(time=[START + timedelta(seconds=int(s)) for s in seconds]))
    assert f"Set reading.resample to {cure}," in record.warnings[0]


@pytest.mark.parametrize(
    "codes",
    [
        *([32767, 32766, 32765, 32764], [-32768, -32767, -32766], [65535, 65534, 65533]),
        *([2147483647], [-2147483648], [4294967295], [32767], [3276.7, 3276.6], [9997, 9998, 9999]),
        *([2147484000], [-9_000_000_000]),
    ],
)
def test_a_registers_codes_are_holes(load, codes):
    written, held = with_holes({20 + 9 * n: code for n, code in enumerate(codes)})
    result = load(table(written))
    assert_holds(result, held, NAMES)
    assert str(codes[0]) in result[0].left_out[0]


def test_a_code_just_above_a_registers_readings_is_a_hole(load):
    values = VALUES.copy()
    values[:, 0] = np.interp(VALUES[::-1, 1], [-5, 5], [12_000, 22_000]).round()
    held = values.copy()
    values[[20, 50], 0], held[[20, 50], 0] = (32765, 32767), values[[19, 49], 0]
    assert_holds(load(table(values)), held, NAMES)


def test_a_count_that_reaches_the_end_of_its_register_is_real(load):
    values = VALUES.copy()
    values[:, 0] = np.minimum(32767, 30_000 + 1000 * VALUES[::-1, 1]).round()
    assert_holds(load(table(values)), values, NAMES)


@pytest.mark.parametrize("word", ["Data Loss", "CAL", "OPEN", "OFF", "E-07", "обрыв", "<0.5"])
def test_any_word_among_numbers_is_a_hole(load, word):
    written, held = with_holes(dict.fromkeys([20, 21, 90], word))
    for lines in (table(written), long(table(written)), [line[1:] for line in table(written)]):
        result = load(lines)
        assert_holds(result, held, NAMES)
        assert f'A_flow (3, such as "{word}" in ' in result[0].left_out[0]
    assert load(table(written), missing_values=[word])[0].warnings == []


@pytest.mark.parametrize(
    "signs", ["+  |-  ", "+ |- ", "|−", "|–", "＋|－", "|‐", "|− ", "|\u200e−"]
)
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_padded_and_typographic_signs(load, signs, separator, mark):
    def spelled(value):
        return signs.split("|")[value < 0] + f"{abs(value):.2f}".replace(".", mark)

    lines = table(np.vectorize(spelled, otypes=[str])(VALUES.astype(object)))
    assert_holds(load(lines, separator), VALUES, NAMES)
    assert_holds(load(long(lines), separator), VALUES, NAMES)


def test_signs_that_trail_or_stand_apart_between_spaces(load, tmp_path):
    signs = np.where(VALUES < 0, "-", "+")
    assert_holds(load(table(np.char.add(np.abs(VALUES).astype(str), signs))), VALUES, NAMES)
    padded = np.char.add(signs, np.char.rjust(np.abs(VALUES).astype(str), 7))
    (tmp_path / "a").write_text("\n".join(" ".join(row) for row in [NAMES, *padded]))
    assert_holds(read(tmp_path / "a", processes=EVERYTHING), VALUES, NAMES)


@pytest.mark.parametrize(("name", "seconds"), [("millis", 0.01), ("seconds", 10), ("elapsed", 10)])
def test_a_count_since_the_start_is_a_clock(load, name, seconds):
    result = load(table(**{name: [*range(0, 1200, 10), *range(0, 800, 10)]}))
    assert_holds(result, VALUES, NAMES, segments=2)
    assert result[1]["seconds_between_rows"] == seconds


@pytest.mark.parametrize("days", [1, 5000])
def test_a_clock_that_falls_back_beyond_its_start_is_named(load, days):
    record, _ = load(table(time=CLOCK[:120] + [time - timedelta(days) for time in CLOCK[120:]]))
    assert "the clock falls back in line 122" in record.warnings[0]


@pytest.mark.parametrize("again", [0, 505, 1100])
@pytest.mark.parametrize("layout", [list, long])
def test_an_elapsed_clock_that_falls_back_opens_a_new_run(load, again, layout):
    result = load(layout(table(time=[*range(0, 1200, 10), *range(again, again + 800, 10)])))
    assert_holds(result, VALUES, NAMES, segments=2)
    assert (result[1]["seconds_between_rows"], result[0].segment.sum()) == (10, 80)
    assert "falls back" in result[0].warnings[0]


def test_an_elapsed_clock_in_overlapping_exports_or_in_blocks_of_tags_does_not(load):
    header, *rows = table(time=range(ROWS))
    assert_holds(load([header, *rows[:120], *rows[80:]]), VALUES, NAMES)
    header, *rows = long([header, *rows])
    assert_holds(load([header, *sorted(rows, key=lambda row: row[1])]), VALUES, NAMES)


@pytest.mark.parametrize("seconds", [600, 615])
def test_two_passes_of_a_clock_that_was_set_back_are_never_shuffled(load, seconds):
    clock = CLOCK[:120] + [time - timedelta(seconds=seconds) for time in CLOCK[120:]]
    result = load(table(time=clock))
    assert_holds(result, np.delete(VALUES, range(110, 130), axis=0), NAMES, segments=2)
    assert "set back" in result[0].left_out[0]


@pytest.mark.parametrize("epoch", [datetime(1970, 1, 1), datetime(2000, 1, 1, 0, 0, 12)])
@pytest.mark.parametrize("lost", [slice(0, 10), slice(100, 130), slice(190, 200)])
@pytest.mark.parametrize("spell", [str, lambda t: (t - datetime(1970, 1, 1)).total_seconds()])
def test_rows_of_a_clock_that_lost_the_time_are_left_out(load, epoch, lost, spell):
    clock = CLOCK.copy()
    clock[lost] = times(len(clock[lost]), epoch, 60)
    result = load(table(time=map(spell, clock)))
    assert_holds(result, np.delete(VALUES, lost, axis=0), NAMES, segments=1 + (lost.start == 100))
    assert result[0].time.tolist() == [time for time in clock if time.year == 2024]
    assert result[0].left_out


@pytest.mark.parametrize(
    ("name", "unit"), [("ms", 1000), ("usec", 1), ("µs", 1), ("Nanoseconds", 0.001), ("frac", 1e6)]
)
@pytest.mark.parametrize("form", ["%F %T", "%d.%m.%Y|%T", "%Y|%m|%d|%H|%M|%S"])
def test_the_fraction_of_a_second_in_its_own_column(load, name, unit, form):
    clock = times(ROWS, START, 0.25)
    names = {0: ["time"], 1: ["Date", "Time"], 5: ["year", "month", "day", "hour", "min", "sec"]}
    parts = zip(*(time.strftime(form).split("|") for time in clock), strict=True)
    columns = dict(zip(names[form.count("|")], parts, strict=True))
    result = load(table(**columns, **{name: [time.microsecond / unit for time in clock]}))
    assert_holds(result, VALUES, NAMES)
    assert result[0].time.tolist() == clock


@pytest.mark.parametrize(("name", "seconds"), [("part", 0.25), ("Time_ms", 0.25), ("t_ms", 0.001)])
def test_a_fraction_under_any_name_is_no_key(load, tmp_path, name, seconds):
    clock = times(ROWS, START - timedelta(seconds=1.02), seconds)
    lines = table(time=[f"{t:%F %T}" for t in clock], **{name: [f"{t:%f}"[:3] for t in clock]})
    record, card = load(lines)
    assert_holds((record, card), VALUES, NAMES)
    assert record.time.tolist() == clock
    later = [write_lines(tmp_path / "b.csv", lines[:2])]
    assert read_new_columns(later, NAMES, record.conventions, {}).time.tolist() == clock[:1]


@pytest.mark.parametrize("machines", [[1, 2], [10, 20, 30, 40], list(range(10))])
def test_the_numbers_of_machines_are_no_fraction(load, machines):
    clock = np.repeat(times(ROWS, START), len(machines))
    values = np.random.default_rng(0).normal(size=(len(clock), 4)).round(2)
    _, card = load(table(values, time=clock, unit=machines * ROWS))
    assert (card["seconds_between_rows"], len(card["processes"]["all"])) == (1, 4 * len(machines))


def test_a_fraction_beside_a_clock_that_does_not_repeat_is_a_sensor(load):
    share = np.random.default_rng(0).random(ROWS).round(3)
    assert_holds(
        load(table(time=CLOCK, fraction=share)), np.c_[share, VALUES], ["fraction", *NAMES]
    )


def test_of_two_clocks_the_finer_is_used(load):
    clock = times(ROWS, START, 0.25)
    result = load(
        table(PC=[f"{t:%F %T}" for t in clock], Analyser=[f"{t:%F %T.%f}" for t in clock])
    )
    assert result[0].time.tolist() == clock


@pytest.mark.parametrize(
    "name",
    ["batch_id", "Batch", "Lot No.", "run", "Chargennummer", "CurrentBatchID", "simulationRun"],
)
@pytest.mark.parametrize("spell", [int, "B-{:03}".format])
@pytest.mark.parametrize("clock", ["none", "dates", "starts again"])
def test_a_new_batch_is_a_break(load, tmp_path, name, spell, clock):
    batch = np.repeat([0, 1, 2, 3], [40, 70, 30, 60])
    elapsed = np.arange(ROWS) - np.searchsorted(batch, batch)
    time = {"none": {}, "dates": {"time": CLOCK}, "starts again": {"time": elapsed}}[clock]
    record, card = load(table(**{name: [spell(7 + n) for n in batch]}, **time))
    assert_holds((record, card), VALUES, NAMES, segments=4)
    assert record.segment.tolist() == batch.tolist()
    later = read_new_columns([tmp_path / "a.csv"], NAMES, record.conventions, {})
    assert (later.segment.tolist(), later.left_out) == (batch.tolist(), [])


def test_a_pump_that_runs_is_no_batch(load):
    runs = np.repeat([0, 1, 0], [50, 80, 70])
    assert_holds(load(table(run=runs)), np.c_[runs, VALUES], ["run", *NAMES])


@pytest.mark.parametrize("name", ["Date", "Day", "Datum", "Fecha"])
@pytest.mark.parametrize("write", [write_lines, write_workbook])
@pytest.mark.parametrize("spell", ["{:%T}".format, lambda t: (t.hour + t.minute / 60) / 24])
def test_excels_day_beside_a_time(tmp_path, name, write, spell):
    days = [(time - datetime(1899, 12, 30)).days for time in CLOCK]
    lines = table(**{name: days, "Time": map(spell, CLOCK)})
    result = read(write(tmp_path / "a", lines), processes=EVERYTHING)
    assert_holds(result, VALUES, NAMES)
    assert result[0].time.tolist() == CLOCK


@pytest.mark.parametrize("name", ["voltage", "day_tank"])
def test_a_sensor_in_the_range_of_excels_days_is_no_day(load, name):
    counts = np.random.default_rng(0).integers(32_900, 33_100, ROWS)
    result = load(table(time=[f"{time:%T}" for time in CLOCK], **{name: counts}))
    assert_holds(result, np.c_[counts, VALUES], [name, *NAMES])


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "  "])
@pytest.mark.parametrize(
    "form", ["%F  %T", "%d/%m/%Y  %H:%M", "%m/%d/%Y  %I:%M:%S %p", "%d.%m.%y  %T"]
)
def test_two_spaces_between_date_and_time_without_a_header(tmp_path, separator, form):
    lines = table(time=[time.strftime(form) for time in CLOCK])[1:]
    (tmp_path / "a").write_text("\n".join(separator.join(map(str, line)) for line in lines))
    record, card = read(tmp_path / "a", processes=EVERYTHING)
    assert_holds((record, card), VALUES, record.columns)
    assert record.time.tolist() == CLOCK


@pytest.mark.parametrize("second", [30, 140, 195])
def test_a_second_session_is_refused_with_a_cure_that_works(load, tmp_path, second):
    header, *rows = table()
    more = [[*header, "extra"], *([*row, n * n % 7] for n, row in enumerate(rows[second:]))]
    with pytest.raises(FedGCError, match=rf"line {second + 2}: a second header.*Split the file"):
        load([header, *rows[:second], *more])
    first = write_lines(tmp_path / "a.csv", [header, *rows[:second]])
    result = read(first, write_lines(tmp_path / "b.csv", more), processes={"all": NAMES})
    assert_holds(result, VALUES, NAMES, segments=2)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1251", "Температура"), ("gbk", "锅炉温度"), ("shift_jis", "ボイラ表")],
)
def test_another_code_page_is_a_setting(tmp_path, encoding, name):
    path = write_lines(tmp_path / "a.csv", [["time", name, *NAMES[1:]], *table()[1:]])
    text, names = path.read_text("utf-8"), [name, *NAMES[1:]]
    path.write_bytes(text.encode(encoding))
    result = read(path, processes=EVERYTHING, encoding=encoding)
    assert_holds(result, VALUES, names)
    assert result[0].warnings == []
    for wrong in (None, "utf-8"):
        assert "reading.encoding" in read(path, processes=EVERYTHING, encoding=wrong)[0].warnings[0]
    with pytest.raises(FedGCError, match=r"no column matches.*reading\.encoding"):
        read(path, processes={"boiler": [name]})
    with pytest.raises(FedGCError, match='There is no encoding "klingon"'):
        read(path, encoding="klingon")
