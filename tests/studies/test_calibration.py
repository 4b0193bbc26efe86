"""The harness that the three calibrations share."""

from fedgc.studies.calibration import Method, markdown_table, run_methods, seeded_generators


def echo(plant):
    yield {"size": plant, "size_error": plant}


def test_a_slow_method_spends_its_runs_only_on_plants_that_it_accepts():
    methods = [Method("all", echo), Method("slow", echo, 2, lambda plant: plant < 10)]
    tallies = run_methods([50, 1, 2, 3], methods).tallies()
    assert (tallies["all"].draws, tallies["slow"].draws) == (4, 2)
    assert tallies["slow"].outcomes["size"] == [1, 2]
    averages = {row["measure"]: row["value"] for row in tallies["all"].summary()}
    assert averages == {"size": 14, "size_error": 2.5}


def test_more_plants_leave_the_first_alone_and_each_family_has_its_own():
    def draws(count, label):
        return [rng.random() for rng in seeded_generators(0, count, None, label)]

    assert draws(3, "tanks")[:2] == draws(2, "tanks")
    assert len({*draws(2, "tanks"), *draws(2, "loops"), *draws(2, None)}) == 6


def test_a_bar_in_a_name_does_not_split_its_cell():
    assert markdown_table(["Record"], [["a|b"]]) == "| Record |\n| --- |\n| a\\|b |"
