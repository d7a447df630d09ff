from functools import reduce

import pytest

from amdprog.cli.compare import Set
from amdprog.compare.rows import rows
from amdprog.params import Params

ROWS = rows(seed=4)


def names(chosen):
    return [row.setup.name for row in ROWS if chosen in row.sets]


def test_the_sets_hold_the_papers_rows_and_ours():
    assert {name for row in ROWS for name in row.sets} == set(Set)
    assert [len(names(table)) for table in ("table-1", "table-2", "seeds")] == [9 + 2, 10 * 2, 6]
    assert len({*names("table-1"), *names("table-2")}) == 29
    assert sorted(names("starts") + names("ablations") + names("video")) == sorted(names("table-1"))
    assert {row.setup.changes.get("seed", 4) for row in ROWS} == {4, 5, 6}


def test_a_name_stands_for_one_setup_and_no_two_are_alike():
    setups = {row.setup.name: row.setup for row in ROWS}
    assert all(setups[s.name] == s for row in ROWS for s in (row.setup, row.reference))
    assert len({str(sorted(setup.settings.items())) for setup in setups.values()}) == len(setups)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.setup.name)
def test_a_row_is_valid_and_differs_from_its_reference_in_one_thing(row):
    given = Params().model_dump()
    for name, value in row.setup.settings.items():
        *sections, key = name.split(".")
        reduce(dict.get, sections, given)[key] = value
    Params.model_validate(given)
    different = {key for key, _ in row.setup.settings.items() - row.reference.settings.items()}
    different -= {"ttc.untrained_rival"}
    if row.table == "table-2":
        assert different <= {"pretrain.method"}
    else:
        assert len(different) <= (2 if "video" in row.sets else 1)
