"""Gathering what the risk pages show, scan by scan."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from amdprog.evaluation.bootstrap import Floats
from amdprog.predict.results import Refusal, Risk
from amdprog.predict.same_eye import EyeView
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import PreparedScan, prepare, required
from amdprog.preprocessing.segmentation import StoredSegmentation
from amdprog.progress import progress
from amdprog.reporting.album import Album, Label, address
from amdprog.reporting.risk.page import patient_page_name, write_risk_page
from amdprog.reporting.risk.ranking import urgency
from amdprog.reporting.risk.report import Details, FollowedEye, RiskReport, Scored, Unscored
from amdprog.reporting.viewer import View
from amdprog.retina.crop import Crop, uncrop
from amdprog.retina.prepare import as_horizontal

if TYPE_CHECKING:
    from torch import Tensor

    from amdprog.conversion.explanation import MapPart
    from amdprog.conversion.model import Model
    from amdprog.predict.assess import Assessment

# These bound a page's size and the memory, however many scans there are.
MAX_SHOWN = 30
_BSCANS_A_PAGE = 600


@dataclass
class Gallery(Album):
    """Keeps what the pages need of each result. Use it in a `with` block.

    Of more than `MAX_SHOWN` scans it keeps no picture, since only the whole batch tells which of
    them a page shows. It reads those again, and their segmentations are put aside.
    """

    model: "Model"
    input_labels: Mapping[str, str]
    heat_map: "Callable[[Crop, list[Tensor], MapPart | None], Floats]"
    _scored: dict[Scored, tuple[NamedScan, int, "MapPart | None"]] = field(default_factory=dict)
    _views: list[EyeView | None] = field(default_factory=list)
    _unscored: list[Unscored] = field(default_factory=list)
    _any_simulated: bool = False

    def add(self, assessed: "Assessment | Refusal") -> Risk | Refusal:
        if isinstance(assessed, Refusal):
            self._unscored.append(Unscored(self._label(assessed), assessed))
            return assessed
        risk, prepared, scans = assessed.risk, assessed.prepared, len(self.selection.scans)
        details = view = None
        with suppress(Exception):  # A scan that cannot be drawn keeps its numbers.
            if scans > 1 and not self.from_table:
                view = EyeView.of(as_horizontal(prepared.retina))
            if scans <= MAX_SHOWN:
                details = self._details(risk, prepared, assessed.features, assessed.map_part, scans)
        offset = self.put_aside(StoredSegmentation.of(prepared.retina)) if scans > MAX_SHOWN else 0
        scored = Scored(self._label(risk), risk, assessed.spread, details)
        self._scored[scored] = prepared.named, offset, assessed.map_part
        self._views.append(view)
        self._any_simulated |= prepared.retina.scan.simulated
        return risk

    def write_page(self, path: Path, ids: bool, patient_pages: Path | None = None) -> None:
        """The names of `patient_pages` hold IDs, so it links to them only with `ids`."""
        eyes = self._eyes
        if len(self.selection.scans) > MAX_SHOWN:
            first = eyes[:MAX_SHOWN]
            drawn = progress(first, "Drawing scans", len(first))
            eyes = [*(self._with_picture(eye, len(first)) for eye in drawn), *eyes[MAX_SHOWN:]]
        report = replace(self._report(eyes, self._unscored, ids), passed_over=self.passed_over)
        if ids and patient_pages:
            folder = address(patient_pages, path.parent)
            links = {one: f"{folder}/{patient_page_name(one)}" for one in self._patients}
            report = replace(report, patient_links=links)
        write_risk_page(path, report)

    @property
    def patient_page_names(self) -> list[str]:
        return [patient_page_name(patient) for patient in self._patients]

    def write_patient_pages(self, folder: Path) -> int:
        """Each shows the latest scan of each eye in full, and lists the others."""
        for patient in progress(self._patients, "Writing pages", len(self._patients)):
            own = [eye for eye in self._eyes if eye.patient == patient]
            eyes = [self._with_picture(eye, len(own)) for eye in own[:MAX_SHOWN]] + own[MAX_SHOWN:]
            unscored = [one for one in self._unscored if one.refusal.patient == patient]
            report = replace(self._report(eyes, unscored, ids=True), patient=patient)
            write_risk_page(folder / patient_page_name(patient), report)
        return len(self._patients)

    @cached_property
    def _patients(self) -> list[str]:
        return list(dict.fromkeys(scan.patient for scan in self.selection.scans if scan.patient))

    def _label(self, result: Risk | Refusal) -> Label:
        """Without a table, results come in the order in which they are printed."""
        number = len(self._scored) + len(self._unscored) + 1
        return self.label(result.name, result.row, number)

    @cached_property
    def _eyes(self) -> list[FollowedEye]:
        scored = list(self._scored)
        eyes = [
            FollowedEye(_by_date(scored[index] for index in indices), apart)
            for indices, apart in self.eyes([one.risk for one in scored], self._views)
        ]
        named = defaultdict(list)
        for eye in eyes:
            named[eye.patient, eye.latest.risk.eye].append(eye)
        for failed in self._unscored:
            key = failed.refusal.patient, failed.refusal.eye
            if all(key) and len(named[key]) == 1:
                named[key][0].unscored.append(failed)
        return sorted(eyes, key=lambda eye: eye.urgency, reverse=True)

    def _with_picture(self, eye: FollowedEye, pictures: int) -> FollowedEye:
        """With the details of its latest scan, and of no other."""
        visits = [replace(visit, details=None) for visit in eye.visits]
        if eye.latest.details:
            visits[-1] = eye.latest
        elif len(self.selection.scans) > MAX_SHOWN:
            named, offset, part = self._scored[eye.latest]
            stored, risk = self.fetch(offset), eye.latest.risk
            with suppress(Exception):  # Its file may have gone since.
                prepared = required(prepare(named, self.model.card.crop, segmentation=stored))
                assert prepared.crop
                features = None if risk.converted else self.model.encode(prepared.crop)
                details = self._details(risk, prepared, features, part, pictures)
                visits[-1] = replace(eye.latest, details=details)
        return replace(eye, visits=visits)

    def _details(
        self,
        risk: Risk,
        prepared: PreparedScan,
        features: "list[Tensor] | None",
        part: "MapPart | None",
        pictures: int,
    ) -> Details:
        retina, scan, saliency = prepared.retina, prepared.retina.scan, None
        if features and prepared.crop:
            in_crop = self.heat_map(prepared.crop, features, part)
            saliency = uncrop(in_crop, as_horizontal(retina), self.model.card.crop)
            saliency = saliency.T if scan.vertical else saliency
        most = _BSCANS_A_PAGE // min(pictures, MAX_SHOWN)
        view = View.of(retina, risk.neovascular_signs, saliency=saliency, most=most)
        return Details(view, part, scan.scanner, retina.layers_source, scan.simulated)

    def _report(
        self, eyes: Sequence[FollowedEye], unscored: Sequence[Unscored], ids: bool
    ) -> RiskReport:
        model = self.model
        simulated = model.card.trained_on == "simulated" or self._any_simulated
        threshold = model.scoring.converted_from
        by_row = sorted(unscored, key=lambda one: one.refusal.row or 0)
        return RiskReport(
            model.card,
            threshold,
            eyes,
            by_row,
            (),
            simulated,
            self.from_table,
            ids,
            self.input_labels,
        )


def _by_date(visits: Iterable[Scored]) -> list[Scored]:
    """Of one day's scans, the most urgent counts as the latest."""
    return sorted(visits, key=lambda one: (one.risk.date or datetime.date.min, urgency(one.risk)))
