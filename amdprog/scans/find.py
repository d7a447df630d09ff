"""Which files and folders are scans, which files make up each, and why the rest are not."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from amdprog.errors import InputError
from amdprog.scans.formats import FORMAT_NAMES, FORMATS, dicom, heyex_xml, images, research
from amdprog.scans.source import Format, PassedOver, Source, angiography, begins_as_dicom

ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tgz")

# Deleted files, snapshots and thumbnails. A share shows these to every system, hidden or not.
_SYSTEMS_OWN = re.compile(
    r"""\..*  # Hidden, as are most bins and snapshots of Linux and macOS
    | \$recycle\.bin | recycle[rd] | system\ volume\ information | found\.\d{3} | dfsrprivate
    | (eh)?thumbs\.db | desktop\.ini | ~\$.*  # Windows and Office
    | __macosx | network\ trash\ folder | temporary\ items | backups\.backupdb  # macOS
    | lost\+found | trash-\d+  # Linux
    | [#@~_$]_*(recycle|recycle[ ._-]?bin|trash|snapshots?|snapsht) | recycle[ ._-]?bin | trashbox
    | @(eadir|tmp|__thumb|sharebin|sharesnap|recently-snapshot|transcode|gmt-.*)  # NAS
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Only the last word counts: the structural scan of an angiography visit often has "angio" in
# its name too, and so may a patient. Formats with a header of their own are not judged by name.
_FLOW_NAME = re.compile(
    r"[_ -]angio\.vol$|flowcube.*\.img$"
    r"|(^|[_ .-])(angio|flow|octa)(\.(nii|nii\.gz|nrrd|nhdr|mha|mhd|tiff?|npy|npz|mat))?$",
    re.IGNORECASE,
)
_NO_SUFFIX = re.compile(r"[.\d]*")  # DICOM files may be named 1.2.840…
_MOST_NAMED = 3
_REASONS = {
    **dict.fromkeys(images.SUFFIXES, "a fundus or other picture, not part of a series of B-scans"),
    **dict.fromkeys(ARCHIVES, "an archive, to be unpacked first"),
    **dict.fromkeys((".edb", ".pdb"), "part of a HEYEX database, not an export"),
    ".hdr": "a header without its .img file",
}
_DICOM, _NIFTI, _PICTURE, _XML = (FORMATS[suffix] for suffix in (".dcm", ".nii", ".png", ".xml"))
_PICTURES = Format(images.folder_sources)


@dataclass(frozen=True)
class Found:
    """A scan on disk. A folder's `files` are those of its files that hold the scan."""

    path: Path
    format: Format
    files: list[Path] = field(default_factory=list)

    def sources(self) -> list[Source]:
        return self.format.sources(self.path)

    def needed_files(self) -> list[Path]:
        """With any that its header names and that are missing."""
        return self.files or [self.path, *self.format.companions(self.path)]

    @property
    def may_be_photos(self) -> bool:
        return self.format is _PICTURES and len(self.files) < images.FEWEST_IN_RASTER


@dataclass(frozen=True)
class Finder:
    """Finds the scans that are in one of `formats`, which are by suffix.

    With `single_bscans`, each picture is a scan of its own, unless it is part of an XML export.
    """

    formats: Mapping[str, Format]
    single_bscans: bool = False

    def locate(self, path: Path) -> Found:
        """The one scan that a path means: itself, or the only scan under it."""
        if not path.exists():
            raise InputError("there is no such file or folder. Check the path.")
        if not path.is_dir():
            if path.stat().st_size == 0:
                raise InputError("the file is empty. Copy or export it again.")
            if _named_as_flow(path):
                raise angiography("its name")
            if format_ := self._format(path):
                return Found(path, format_)
            raise InputError(f"it is not in a known format. Give {FORMAT_NAMES}.")
        found = self.walk(path)
        if not found and _named_as_flow(path):
            raise angiography("its name")
        if not found:
            others, remedy = self.passed_over(path, []), f"Give {FORMAT_NAMES}."
            if any(_suffix(other.path) in images.SUFFIXES for other in others):
                remedy += f" {images.IF_UNRELATED}"
            raise no_scan("the folder", others, remedy)
        if len(found) > 1 and found[0].path != path:
            raise InputError(f"the folder holds {len(found)} scans. Name one of them.")
        return found[0]

    def walk(self, folder: Path, above: frozenset[Path] = frozenset()) -> list[Found]:
        """The scans under a folder, itself first. `above` keeps links from leading in a circle."""
        if (real := folder.resolve()) in above:
            return []
        entries = _entries(folder)
        formats = {file: format_ for file in entries if (format_ := self._listed_format(file))}

        pictures = [file for file, format_ in formats.items() if format_ is _PICTURE]
        if self.single_bscans and not (_XML in formats.values() or _named_as_flow(folder)):
            pictures = []
        stacked = [file for stack in images.numbered_stacks(pictures) for file in stack]
        skipped = {file for file in pictures if file in stacked or not images.is_multipage(file)}
        skipped |= {file for file in formats if _named_as_flow(file) or self._objection(file)}

        found = []
        dicoms = [file for file, format_ in formats.items() if format_ is _DICOM]
        whole, series = dicom.sort_files(dicoms)
        if series:
            files = [file for members in series.values() for file in members]
            found.append(Found(folder, Format(lambda _: dicom.series_sources(series)), files))
        skipped |= set(dicoms) - set(whole)

        for entry in entries:
            if entry.is_dir():
                try:
                    found += self.walk(entry, above | {real})
                except OSError:  # Listed, so that the user hears of it and the rest go on.
                    found.append(Found(entry, _PICTURES))
            elif entry in formats and entry not in skipped and not _is_companion(entry):
                found.append(Found(entry, formats[entry]))

        own = Found(folder, _PICTURES, stacked)
        photos = own.may_be_photos and not all(other.may_be_photos for other in found)
        if stacked and not (photos or _XML in formats.values() or _named_as_flow(folder)):
            found.insert(0, own)
        return found

    def files_of(self, path: Path) -> list[Path]:
        """The files that hold a scan, without whatever else lies beside them."""
        if path.is_dir():
            found = self.locate(path)
        elif format_ := self._listed_format(path):
            found = Found(path, format_)
        else:
            return [path]
        first, *others = found.needed_files()
        return found.files or [first, *filter(Path.is_file, others)]

    def passed_over(self, folder: Path, scans: list[Found]) -> list[PassedOver]:
        """Every file under a folder, or in a zip, that is not of these scans or the system's."""
        used = {file for scan in scans for file in _used_by(scan)}
        alike = defaultdict(list)
        for file in _files_under(folder):
            if file not in used and file.name.lower() != "dicomdir":
                kind = file.suffix.lower().rstrip("0123456789")
                alike[file.parent, kind, self._reason(file)].append(file)
        entries = []
        for (_, _, reason), files in alike.items():
            if len(files) > _MOST_NAMED:
                entries.append(PassedOver(files[0], reason, len(files)))
            else:
                entries += [PassedOver(file, reason) for file in files]
        return entries + [one for scan in scans for one in self.passed_over_inside(scan.path)]

    def passed_over_inside(self, file: Path) -> list[PassedOver]:
        format_ = self._listed_format(file)
        return format_.passed_over_inside(file) if format_ else []

    def may_hold_scan(self, names: list[Path]) -> bool:
        """From the names of an archive's files alone."""
        pictures = [name for name in names if _suffix(name) in (".png", ".jpg", ".jpeg", ".bmp")]
        return len(pictures) >= images.FEWEST_BSCANS or any(
            _suffix(name) in self.formats or _NO_SUFFIX.fullmatch(_suffix(name))
            for name in set(names) - set(pictures)
            if _suffix(name) != ".xml"  # An export's comes with its pictures.
        )

    def _format(self, file: Path) -> Format | None:
        suffix = _suffix(file)
        if research.analyze_partner(file):
            return _NIFTI
        if suffix == ".xml":
            return _XML if heyex_xml.is_export(file) else None
        if suffix in self.formats:
            return self.formats[suffix]
        with file.open("rb") as stream:  # DICOM files often have no suffix.
            return _DICOM if begins_as_dicom(stream.read(132)) else None

    def _listed_format(self, entry: Path) -> Format | None:
        """A broken link or a locked file may be a scan, so it is listed for the user to hear of."""
        suffix = _suffix(entry)
        try:
            if not entry.exists():
                return None if suffix in (*images.SUFFIXES, ".xml") else self.formats.get(suffix)
            return self._format(entry) if entry.is_file() else None
        except OSError:
            # Only these are opened to tell what they are. Any other is clutter, like Excel's lock.
            return _DICOM if suffix == ".xml" or _NO_SUFFIX.fullmatch(suffix) else None

    def _objection(self, file: Path) -> str | None:
        """Why a file is not listed among a folder's scans, where its format can tell."""
        format_ = self._listed_format(file)
        try:
            return format_.why_passed_over(file) if format_ else None
        except OSError:  # Listed, so that the user hears of it.
            return None

    def _reason(self, file: Path) -> str:
        suffix = file.suffix.lower()
        if not file.exists():
            return "a link to nothing"
        if _named_as_flow(file) or (suffix in images.SUFFIXES and _named_as_flow(file.parent)):
            return "angiography (OCTA), not a structural scan"
        if reason := self._objection(file) or _REASONS.get(suffix):
            return reason
        if self._listed_format(file) is _DICOM:
            return dicom.other_kind(file)
        return "not in a known scan format"


def no_scan(what: str, others: list[PassedOver], remedy: str) -> InputError:
    """For a folder or an archive, with what its files are instead."""
    reasons = "; ".join(list(dict.fromkeys(other.reason for other in others))[:_MOST_NAMED])
    instead = f" (passed over: {reasons})" if reasons else ""
    return InputError(f"{what} holds no scan{instead}. {remedy}")


def is_the_systems(name: str) -> bool:
    """Whether a file or folder of this name is the system's own, and so needs no mention."""
    return bool(_SYSTEMS_OWN.fullmatch(name))


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not is_the_systems(entry.name))


def _files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    try:
        entries = _entries(folder)
    except OSError:  # Listed as a scan.
        return
    for entry in entries:
        if entry.is_dir():
            yield from _files_under(entry, above | {real})
        else:
            yield entry


def _used_by(scan: Found) -> list[Path]:
    try:
        return [*scan.needed_files(), *scan.format.extras(scan.path)]
    except OSError:  # Reading the scan will say so.
        return [scan.path]


def _suffix(file: Path) -> str:
    return ".nii" if file.name.lower().endswith(".nii.gz") else file.suffix.lower()


def _named_as_flow(path: Path) -> bool:
    return bool(_FLOW_NAME.search(path.name))


def _is_companion(file: Path) -> bool:
    """Files that come with a scan and are not one, though they would have a format."""
    return file.name.lower().endswith((".hdr", ".edb", ".pdb", "dicomdir"))
