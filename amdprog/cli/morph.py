"""`amdprog morph`: generated scans between two visits."""

from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import drawing, options
from amdprog.cli.terminal import facts, print_notice, stdout
from amdprog.errors import InputError

_PICTURES = {
    "Strip": "strip.png",
    "Animation": "morph.gif",
    "Deformation": "deformation.png",
    "Added intensity": "added.png",
}
_VOLUMES = "generated-rho-{}.nii.gz"


def morph(
    earlier: Annotated[Path, typer.Argument(help="A scan's file, or a folder of its B-scans.")],
    later: Annotated[
        Path | None,
        typer.Argument(help="A later scan of the same eye, unless the first file holds both."),
    ] = None,
    steps: Annotated[int, typer.Option(min=1, max=30, help="How many scans in between.")] = 5,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("morph"),
    nifti: Annotated[bool, typer.Option("--nifti", help="Also write each volume.")] = False,
    one_way: Annotated[
        bool, typer.Option("--one-way", help="Morph only the earlier scan, as the paper does.")
    ] = False,
    model: Annotated[
        Path | None,
        typer.Option(
            help="A Morph-SSL file. By default pretrained.safetensors beside risk's model."
        ),
    ] = None,
    spacing: options.SpacingOption = None,
    overrule_spacing: options.OverruleOption = False,
    eye: options.EyeOption = None,
    series: drawing.SeriesOption = None,
) -> None:
    """Generate the scans between two visits of an eye, by interpolating Morph-SSL's features.

    Example: amdprog morph january.vol september.vol --steps 5
    """
    given = options.parse_spacing(spacing, overrule_spacing), options.parse_eye(eye), series
    files = {label: out / name for label, name in _PICTURES.items()}
    options.check_output(files["Strip"], ".png", [earlier, later])
    stale = _earlier_outputs(out)
    found = drawing.visits_in(list(dict.fromkeys([earlier, later or earlier])), *given)
    if later == earlier and len(found) == 1:
        found *= 2
    if len({scan.path for scan in found}) == 1 and series is None and len(found) > 2:
        found = [found[0], found[-1]]
    if len(found) != 2:
        raise InputError(
            f"A morph needs two scans of one eye, not {len(found)}. Name the earlier and the "
            "later one, with --series NAME,NAME for files that hold several."
        )

    from amdprog.predict.aligned import GivenScan, align
    from amdprog.pretraining.morph.morphing import Morphing
    from amdprog.pretraining.pretrained import load_morph
    from amdprog.reporting.generated import save_nifti
    from amdprog.reporting.morph_pictures import MorphPictures
    from amdprog.study import PRETRAINED

    card, network = load_morph(drawing.model_file(model, PRETRAINED))
    first, second = (GivenScan.read(scan, card.crop) for scan in found)
    before, after = align([first, second], card.crop)
    if first.date and second.date and first.date > second.date:
        raise InputError(
            f"{first.name}: its date, {first.date}, is after that of {second.name}, "
            f"{second.date}. Name the earlier scan first."
        )
    rhos = [step / (steps + 1) for step in range(steps + 2)]
    back = None if one_way else Morphing.between(network, card.crop, after, before)
    frames = Morphing.between(network, card.crop, before, after).frames(rhos, back)
    pictures = MorphPictures(frames, after, card.trained_on)

    for file in stale:
        file.unlink()
    pictures.save_strip(files["Strip"])
    pictures.save_animation(files["Animation"])
    pictures.save_deformation(files["Deformation"])
    pictures.save_added(files["Added intensity"])
    if nifti:
        files["Volumes"] = out / _VOLUMES.format("*")
        for rho, volume in zip(rhos, frames.volumes, strict=True):
            save_nifti(out / _VOLUMES.format(f"{rho:.2f}"), volume, card.crop, card.trained_on)
    if card.trained_on == "simulated":
        print_notice(drawing.SIMULATED_NOTICE)
    visits = {"Earlier scan": first.name, "Later scan": second.name}
    stdout.print(facts(visits | {label: str(file) for label, file in files.items()}))
    stdout.print("These images are generated, not scans. Research use only.", style="dim")


def _earlier_outputs(out: Path) -> list[Path]:
    """What an earlier run left, which must not lie among another eye's files."""
    ours = *_PICTURES.values(), _VOLUMES.format("*")
    found = [file for pattern in ours for file in out.glob(pattern)]
    if out.is_file() or any(file not in found for file in out.glob("[!.]*")):
        raise InputError(f"{out}: it is in use for other files. Name a new folder with --out.")
    return found
