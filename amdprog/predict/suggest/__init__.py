"""The graders' queue: for each eye of a table, when its scans say that it converted.

`archive` lists the eyes in the queue's order, with what a study has already prepared of them.
`examine` dates one eye, with a model's `detection` if one is named, and `change` finds where its
scans changed. `suggest` does that for all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from amdprog.predict.suggest.archive import FollowedEye
from amdprog.predict.suggest.examine import Examiner, Suggestion
from amdprog.runtime.parallel import streamed


def suggest(
    eyes: Sequence[FollowedEye], examiner: Examiner, cluster: str | None = None
) -> Iterator[Suggestion]:
    """In order. An eye that needs only its dating stays in this process, which is quicker."""
    quick = [
        not (eye.on_page or examiner.model) and all(visit.prepared for visit in eye.visits)
        for eye in eyes
    ]
    waiting = [eye for eye, is_quick in zip(eyes, quick, strict=True) if not is_quick]
    others, here = streamed(examiner, waiting, "Dating eyes", cluster), replace(examiner, work=None)
    for eye, is_quick in zip(eyes, quick, strict=True):
        yield here(eye) if is_quick else next(others)
    next(others, None)  # So that its progress bar and its workers end.
