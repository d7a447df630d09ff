"""The `train-forecast` stage: the CVAE that draws the next visit."""

from amdprog.next_visit.fitting import fit_next_visit
from amdprog.next_visit.runs import usable
from amdprog.preprocessing.study_data import pretraining_visits
from amdprog.progress import console
from amdprog.study import NEXT_VISIT_MODEL, PRETRAINING_COHORT, REGISTERED, Study
from amdprog.training.stage import training_run


def run(study: Study) -> None:
    settings, inputs = ("seed", "crop", "forecast"), [PRETRAINING_COHORT, REGISTERED / "visits.csv"]
    with training_run(study, "train-forecast", settings=settings, inputs=inputs) as work:
        model = fit_next_visit(study, usable(pretraining_visits(study)), work)
        model.save(study.root / NEXT_VISIT_MODEL)
    if fit := model.card.fit:
        console.print(
            f"Trained on {fit.sequences} sequences. On validation patients, the CVAE's error is "
            f"{min(fit.error_ratios):.2f} times that of the three visits' weighted average."
        )
    else:
        console.print(f"The next visit is not estimable: {model.card.reason}")
