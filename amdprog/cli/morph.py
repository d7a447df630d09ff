"""`amdprog morph`: generated scans between two visits."""

from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import options
from amdprog.cli.terminal import facts, print_notice, stdout
from amdprog.errors import InputError
from amdprog.outputs import Outputs

_PICTURES = {
    "Strip": "strip.png",
    "Animation": "morph.gif",
    "Deformation": "deformation.png",
    "Added intensity": "added.png",
}
_VOLUMES = "generated-rho-{}.nii.gz"
# One eye's pictures must not lie among another's, so the folder holds nothing else.
_EVERY_FILE = "[!.]*"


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
    series: options.VisitSeriesOption = None,
) -> None:
    """Generate the scans between two visits of an eye, by interpolating Morph-SSL's features.

    Example: amdprog morph january.vol september.vol --steps 5
    """
    outputs = Outputs("morph", inputs=[earlier, later])
    outputs.check_folder(out, [*_PICTURES.values(), _EVERY_FILE])

    from amdprog.preprocessing.selection import select_visits

    named = select_visits(
        list(dict.fromkeys([earlier, later or earlier])),
        spacing=options.parse_spacing(spacing, overrule_spacing),
        eye=options.parse_eye(eye),
        series=options.parse_list(series),
    )
    if later == earlier and len(named) == 1:
        named *= 2
    if len({scan.path for scan in named}) == 1 and series is None and len(named) > 2:
        named = [named[0], named[-1]]
    if len(named) != 2:
        raise InputError(
            f"A morph needs two scans of one eye, not {len(named)}. Name the earlier and the "
            "later one, with --series NAME,NAME for files that hold several."
        )

    from amdprog.predict.results import SIMULATED_PICTURES_NOTICE
    from amdprog.preprocessing.alignment import align_scans
    from amdprog.preprocessing.prepare import prepare, required
    from amdprog.pretraining.morphing import Morphing
    from amdprog.pretraining.pretrained import load_morph
    from amdprog.reporting.generated import MorphPictures, save_nifti
    from amdprog.study import PRETRAINED

    card, network = load_morph(options.model_beside_risks(model, PRETRAINED))
    first, second = (required(prepare(scan, card.crop)) for scan in named)
    before, after = align_scans([first, second], card.crop)
    if first.date and second.date and first.date > second.date:
        raise InputError(
            f"{first.name}: its date, {first.date}, is after that of {second.name}, "
            f"{second.date}. Name the earlier scan first."
        )
    rhos = [step / (steps + 1) for step in range(steps + 2)]
    back = None if one_way else Morphing.between(network, card.crop, after, before)
    frames = Morphing.between(network, card.crop, before, after).frames(rhos, back)
    pictures = MorphPictures(frames, after, card.trained_on)

    files = dict(_PICTURES)
    with outputs.folder(out, stale=[_EVERY_FILE]) as scratch:
        pictures.save_strip(scratch / files["Strip"])
        pictures.save_animation(scratch / files["Animation"])
        pictures.save_deformation(scratch / files["Deformation"])
        pictures.save_added(scratch / files["Added intensity"])
        if nifti:
            files["Volumes"] = _VOLUMES.format("*")
            for rho, volume in zip(rhos, frames.volumes, strict=True):
                file = scratch / _VOLUMES.format(f"{rho:.2f}")
                save_nifti(file, volume, card.crop, card.trained_on)
    if card.trained_on == "simulated":
        print_notice(SIMULATED_PICTURES_NOTICE)
    visits = {"Earlier scan": first.name, "Later scan": second.name}
    stdout.print(facts(visits | {label: str(out / name) for label, name in files.items()}))
    stdout.print("These images are generated, not scans. Research use only.", style="dim")
