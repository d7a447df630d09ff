"""No conversion is lost and no future leaks, in seeded random cohorts of every form of sheet."""

import numpy as np
import pandas as pd
import pytest

from amdprog.cohort.index import join, update
from amdprog.cohort.visits import read_listed_scans
from amdprog.params import TableParams

FORMS = ("diagnosis", "graded", "last_graded")


def random_visits(rng, patients):
    """Visits from 3 to 200 days apart, with each eye's true conversion, or NaT."""
    eyes = []
    for patient in range(patients):
        for eye in ("OD", "OS"):
            days = np.cumsum(rng.choice([3, 6, 40, 200], rng.integers(1, 6))) + rng.integers(300)
            dates = pd.Timestamp(2018, 1, 1) + pd.to_timedelta(days, unit="D")
            conversion = dates[rng.integers(len(dates))] if rng.random() < 0.5 else pd.NaT
            own = {"patient": f"P{patient}", "eye": eye, "date": dates, "conversion": conversion}
            eyes.append(pd.DataFrame(own).astype({"conversion": dates.dtype}))
    return pd.concat(eyes, ignore_index=True)


def as_sheet(visits, form):
    """The sheet of a clinic that fills in `graded` or `last_graded` only if there is no event."""
    sheet, stayed_dry = visits.drop(columns="conversion"), visits["conversion"].isna()
    if form == "diagnosis":
        late = visits["date"] >= visits["conversion"]
        return sheet.assign(diagnosis=np.where(late, "nAMD", "iAMD"))
    last = visits.groupby(["patient", "eye"])["date"].transform("max")
    follow_up = last if form == "last_graded" else pd.Series("yes", visits.index)
    return sheet.assign(conversion_date=visits["conversion"], **{form: follow_up.where(stayed_dry)})


def until(visits, day):
    known = visits[visits["date"] <= day]
    return known.assign(conversion=known["conversion"].where(known["conversion"] <= day))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_every_conversion_in_the_grades_reaches_the_table_or_is_listed(clinic, form, seed):
    def index(visits):
        sheet = as_sheet(visits, form)
        if form == "last_graded":
            sheet = sheet.drop(columns="date").drop_duplicates()
        sheet.to_csv(clinic.folder / "grades.csv", index=False)
        return clinic.index().lists

    rng = np.random.default_rng(seed)
    visits = random_visits(rng, 10)
    for visit in visits[rng.random(len(visits)) < 0.6].itertuples():
        day = visit.date + pd.Timedelta(days=rng.choice([0, 0, -2, 4, 20]))
        clinic.scan(f"{visit.patient}/{visit.eye}/{day:%Y%m%d}")
    index(until(visits, visits["date"].median()))
    for row in clinic.rows("patient eye date"):
        if rng.random() < 0.25:
            clinic.delete(row.replace(" ", ","))
    lists = index(visits)

    table = pd.read_csv(clinic.table).reindex(
        columns=["patient", "eye", "date", "diagnosis", "conversion_date"]
    )
    listed = [line for title in (join.AMBIGUOUS, join.UNUSED, update.LOST) for line in lists[title]]
    for eye in visits.dropna().drop_duplicates(["patient", "eye"]).itertuples():
        own = table[(table["patient"] == eye.patient) & (table["eye"] == eye.eye)]
        found = [*own.loc[own["diagnosis"] == "nAMD", "date"], *own["conversion_date"].dropna()]
        reached = found and abs(pd.Timestamp(min(found)) - eye.conversion).days <= 7
        assert reached or any(line.startswith(f"{eye.patient} {eye.eye}") for line in listed), eye


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_deleting_everything_after_a_day_changes_no_earlier_input(tmp_path, form, seed):
    def inputs(visits):
        as_sheet(visits, form).to_csv(tmp_path / "visits.csv", index=False)
        listed = read_listed_scans(tmp_path / "visits.csv", TableParams(), ["age", "smoker", "va"])
        return listed.set_index("scan").filter(regex="fellow_eye|covariate")

    def sometimes(values):
        return pd.Series(values).where(rng.random(len(visits)) < 0.5)

    rng = np.random.default_rng(seed)
    visits = random_visits(rng, 25)
    visits = visits.assign(
        scan=visits.index.map("{}.vol".format),
        age=sometimes(visits["date"].dt.year - 1945),
        smoker=sometimes(rng.choice(["Y", "N"], len(visits))),
        va=sometimes(rng.integers(40, 90, len(visits))),
    )
    whole = inputs(visits)
    assert set(whole["fellow_eye"]) == {None, "dry", "nAMD"}
    for day in visits["date"].quantile([0.25, 0.5, 0.75]):
        early = inputs(until(visits, day))
        pd.testing.assert_frame_equal(early, whole.loc[early.index])
