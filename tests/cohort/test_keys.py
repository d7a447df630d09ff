import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdprog.cohort.cells import number
from amdprog.cohort.keys import read_keyed_table
from amdprog.errors import InputError
from amdprog.params import TableParams
from tests.cohort.sheets import read, write


def patient(folder, **columns):
    """One eye's visits, a year apart, with each column's cells separated by commas."""
    cells = zip(*(column.split(",") for column in columns.values()), strict=True)
    rows = (",".join([f"1,OD,{2010 + n}-03-01,iAMD", *row]) for n, row in enumerate(cells))
    return read(folder, ",".join(["patient,eye,date,diagnosis", *columns]), *rows)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"site": "A,A,B,B"}, "row 4: site is 'B', but 'A' .* row 2.*same_person"),
        ({"sex": "F,,male"}, "row 4: sex is 'M', but 'F' .* row 2"),
        ({"sex": "F,M", "same_person": "yes,"}, "row 3: sex"),
        ({"age": "84,85,72,72"}, "row 4: age is 72 on 2012-03-01, but 8"),
        ({"age": "70,80"}, "row 3: age is 80 on 2011-03-01, but 70 on 2010-03-01"),
        ({"age": "70,,,,,,71"}, "row 8: age"),
        ({"age": "90,80"}, "row 3: age"),
    ],
)
def test_one_id_for_two_people(tmp_path, columns, message):
    with pytest.raises(InputError, match=f"(?s)1 problem.*{message}"):
        patient(tmp_path, **columns)


@pytest.mark.parametrize(
    "columns",
    [
        {"site": "A,B", "same_person": ",yes"},
        {"site": "A,,unknown", "sex": "f,U,Female"},
        {"age": "70,70,70,70,70,70"},
        {"age": "70,,,,,"},
        {"age": "70,70,70,70,74,74"},
        {"age": "70,71.9,72,74"},
        {"age": "87,,,,,,,90"},
    ],
)
def test_what_one_person_can_have(tmp_path, columns):
    assert patient(tmp_path, **columns)["patient"].nunique() == 1


def test_a_site_has_one_spelling(tmp_path):
    assert set(patient(tmp_path, site="St Anne,st anne,St Anne,StAnne")["site"]) == {"St Anne"}


def test_ages_may_be_rounded_to_five_years(tmp_path):
    rows = [f"{n},OD,{2010 + k}-03-01,iAMD,{60 + 5 * (n + k)}" for n in range(5) for k in (0, 1)]
    assert len(read(tmp_path, "patient,eye,date,diagnosis,age", *rows)) == 10


def keyed(folder, *lines, **options):
    return read_keyed_table(write(folder, *lines), TableParams(sheet="visits"), **options)


def test_keys_join_the_cohort_and_numbers_are_floats(tmp_path):
    table = keyed(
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
        keyed(tmp_path, *lines, required=["p"])
    for expected in ("row 2: x '1,234' may have", "row 2: p 'low'", "row 3: repeats", "row 3: x"):
        assert expected in str(refusal.value)
    with pytest.raises(InputError, match="no column for q"):
        keyed(tmp_path, *lines, required=["q"])


@given(st.floats(-1e9, 1e9), st.sampled_from(["", ",.3f", ".2e", ",.0f"]))
def test_numbers_read_as_python_reads_them_with_either_decimal_mark(value, style):
    text = format(value, style)
    expected = float(text.replace(",", ""))
    assert number(text, ".") == expected
    assert number(text.translate(str.maketrans(",.", ".,")), ",") == expected
