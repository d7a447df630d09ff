import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdprog.cohort.cells import number
from amdprog.cohort.keys import read_keyed_table
from amdprog.errors import InputError
from amdprog.params import TableParams
from tests.cohort.sheets import write


def read(folder, *lines, **options):
    return read_keyed_table(write(folder, *lines), TableParams(sheet="visits"), **options)


def test_keys_join_the_cohort_and_numbers_are_floats(tmp_path):
    table = read(
        tmp_path,
        ";Patient;Eye;Date;P 6m;Volume;Group",
        "0;ab 1;right;13.01.2020;0,25;−1.234;low",
        "1;007;L;03.01.2020;12,5 %;NA;",
        patients=["AB1"],
    )
    expected = {
        "patient": ["AB1", "007"],
        "eye": ["OD", "OS"],
        "date": pd.to_datetime(["2020-01-13", "2020-01-03"]),
        "p_6m": [0.25, 0.125],
        "volume": [-1234, None],
        "group": ["low", float("nan")],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, pd.Index([2, 3], name="row")))


def test_errors_are_listed_by_row(tmp_path):
    lines = (
        "patient;eye;date;x;p",
        "A;OD;2020-01-01;1,234;low",
        "A;R;2020-01-01;inf;",
        "B;R;2020-01-01;2;",
    )
    with pytest.raises(InputError) as refusal:
        read(tmp_path, *lines, required=["p"])
    for expected in ("row 2: x '1,234' may have", "row 2: p 'low'", "row 3: repeats", "row 3: x"):
        assert expected in str(refusal.value)
    with pytest.raises(InputError, match="no column for q"):
        read(tmp_path, *lines, required=["q"])


@given(st.floats(-1e9, 1e9), st.sampled_from(["", ",.3f", ".2e", ",.0f"]))
def test_numbers_read_as_python_reads_them_with_either_decimal_mark(value, style):
    text = format(value, style)
    expected = float(text.replace(",", ""))
    assert number(text, ".") == expected
    assert number(text.translate(str.maketrans(",.", ".,")), ",") == expected
