import os

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdprog.files import atomic
from amdprog.tables import read_table, rows_of, write_table


@given(st.lists(st.text("=+-@'\t 0a7.,\"NA", min_size=1), min_size=1, max_size=4))
def test_identifiers_come_back_as_written_and_never_start_a_formula(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    table = pd.DataFrame({"patient": texts, "series": texts, "sex": texts, "t_minus": -0.1})
    write_table(path, table)
    pd.testing.assert_frame_equal(read_table(path), table)
    raw = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert not raw["patient"].str.startswith(tuple("=+-@\t")).any()


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    def write_half():
        with atomic(tmp_path / "out.txt") as scratch:
            scratch.write_text("half")
            raise OSError("disk full")

    (tmp_path / "out.txt").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_what_a_killed_run_with_the_same_process_id_left_is_not_kept(tmp_path):
    (tmp_path / f".partial-{os.getpid()}-out/stale").mkdir(parents=True)
    with atomic(tmp_path / "out") as scratch:
        (scratch / "fresh").mkdir(parents=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "fresh"]


def test_every_kind_of_blank_becomes_none():
    table = pd.DataFrame({"age": [70.5, None], "date": pd.to_datetime(["2020-03-04", None])})
    full = {"age": 70.5, "date": pd.Timestamp("2020-03-04")}
    assert rows_of(table) == [full, {"age": None, "date": None}]


@pytest.mark.filterwarnings("error")
def test_a_long_table_gets_one_type_for_each_column(tmp_path):
    """Pandas reads in parts of about a million cells."""
    table = pd.DataFrame(0, range(6000), [f"c{n}" for n in range(200)]).assign(grade="1")
    table.loc[len(table) - 1, "grade"] = "GA"
    write_table(tmp_path / "table.csv", table)
    assert set(read_table(tmp_path / "table.csv")["grade"]) == {"1", "GA"}


def test_a_name_that_is_not_utf8_is_written_readably(tmp_path):
    write_table(tmp_path / "table.csv", pd.DataFrame({"scan": ["M\udce4nn.vol"]}))
    assert list(read_table(tmp_path / "table.csv")["scan"]) == [r"M\xe4nn.vol"]
