"""`amdprog inspect`: what one scan shows, with no model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from amdprog.cli import options
from amdprog.cli.terminal import facts, finding_facts, measurement_facts, signs_fact, stdout
from amdprog.errors import InputError, printable
from amdprog.outputs import Outputs
from amdprog.progress import console

if TYPE_CHECKING:
    from amdprog.retina.analysis import Retina
    from amdprog.retina.signs import NeovascularSigns
    from amdprog.scans.scan import Scan


def inspect(
    scan: Annotated[Path, typer.Argument(help="A scan's file, or a folder of its B-scans.")],
    picture: Annotated[
        Path | None, typer.Option(metavar="F.png", help="Draw the layers, maps and crop.")
    ] = None,
    save_layers: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help="Save the segmentation, to correct it: a label map for ITK-SNAP and "
            "3D Slicer (.nii.gz, .nrrd), or arrays (.npz).",
        ),
    ] = None,
    as_json: options.JsonOption = False,
    spacing: options.SpacingOption = None,
    overrule_spacing: options.OverruleOption = False,
    eye: options.EyeOption = None,
    series: options.SeriesOption = None,
    layers: options.LayersOption = None,
    fovea: options.FoveaOption = None,
) -> None:
    """Show a scan's segmentation, measurements, quality and signs of nAMD. It needs no model.

    Example: amdprog inspect scan.vol --picture scan.png
    """
    from amdprog.scans.voxels import SUFFIXES

    outputs = Outputs("inspect", inputs=[scan, layers])
    outputs.check_file(picture, ".png")
    outputs.check_file(save_layers, ".npz", *SUFFIXES)
    if save_layers and not (
        save_layers.suffix.lower() == ".npz" or save_layers.name.endswith(SUFFIXES)
    ):
        raise InputError(f"{save_layers}: ITK-SNAP and 3D Slicer need its ending in lower case.")

    from amdprog.params import CropParams
    from amdprog.preprocessing.named_scan import NamedScan
    from amdprog.preprocessing.prepare import prepare, required
    from amdprog.retina.crop import crop
    from amdprog.retina.prepare import field_fault

    given = options.parse_spacing(spacing, overrule_spacing)
    named = NamedScan(
        scan, series, given, options.parse_eye(eye), layers, options.parse_fovea(fovea)
    )
    prepared = required(prepare(named, signs=True))
    retina, signs = prepared.retina, prepared.signs
    assert signs
    if save_layers:
        _save_layers(outputs, save_layers, named.read(), retina)
    if picture:
        from amdprog.reporting.scan_picture import save_scan_picture

        # Also of a scan that fails the quality check, since the picture is to show why.
        cropped = None if field_fault(retina.scan, CropParams()) else crop(retina, CropParams())
        with outputs.file(picture) as scratch:
            save_scan_picture(scratch, retina, cropped, signs)
    if as_json:
        typer.echo(json.dumps(_describe(scan, retina, signs), indent=2))
    else:
        _print(scan, retina, signs, picture)


def _save_layers(outputs: Outputs, path: Path, scan: "Scan", retina: "Retina") -> None:
    """`scan` is as it was read, without the B-scans that `retina` has brightened or bridged."""
    from amdprog.retina.layers_file import save_layers
    from amdprog.scans.voxels import SUFFIXES, Voxels, copy_beside

    with outputs.file(path) as scratch:
        save_layers(scratch, scan, retina.layers, retina.lesions)
        if path.name.endswith(SUFFIXES) and (voxels := Voxels.of(scan)).needs_copy:
            outputs.check_file(copy := copy_beside(path), *SUFFIXES)
            with outputs.file(copy) as scratch_copy:
                voxels.write_copy(scratch_copy)
            console.print(f"Wrote {printable(copy)}: the scan to open with the label map.")


def _describe(path: Path, retina: "Retina", signs: "NeovascularSigns") -> dict[str, Any]:
    scan, spacing = retina.scan, retina.scan.spacing
    return {
        "scan": printable(path),
        "simulated": scan.simulated,
        "scanner": scan.scanner,
        "pattern": scan.pattern,
        "shape": scan.pixels.shape,
        "spacing_um": {
            "axial": spacing.axial_um,
            "lateral": spacing.lateral_um,
            "bscan": spacing.bscan_um,
        },
        "spacing_estimated": spacing.estimated,
        "eye": scan.eye,
        "date": scan.date and scan.date.isoformat(),
        **retina.origin,
        "fovea": asdict(retina.fovea.reordered(scan)),
        "measurements": asdict(retina.measurements),
        "bscan_measurements": retina.bscan_measurements and asdict(retina.bscan_measurements),
        "quality": asdict(retina.quality),
        "neovascular_signs": asdict(signs),
    }


def _print(path: Path, retina: "Retina", signs: "NeovascularSigns", picture: Path | None) -> None:
    scan, spacing, quality = retina.scan, retina.scan.spacing, retina.quality
    fovea = retina.fovea.reordered(scan)
    place = f"B-scan {fovea.bscan + 1:.0f}, A-scan {fovea.ascan + 1:.0f}"
    foveas = {"found": place, "user": f"{place}, as you gave it", "centre": "not found"}
    steps = f"{spacing.axial_um:.4g} µm axial, {spacing.lateral_um:.4g} lateral"
    steps += f", {spacing.bscan_um:.4g} between B-scans" if spacing.bscan_um else ""
    sources = {"found": "found by amdprog", "device": "from the device", "user": "from your file"}
    verdict = "kept by a grader" if quality.kept else "passed"
    name = printable(path)
    stdout.print(f"{name} (a simulated eye)" if scan.simulated else name, style="bold")
    stdout.print(
        facts(
            {
                "Size": "{} B-scans, {} rows, {} A-scans".format(*scan.pixels.shape),
                "Pattern": scan.pattern + (f", {scan.scanner}" if scan.scanner else ""),
                "Spacing": f"{steps} (estimated)" if spacing.estimated else steps,
                "Eye": scan.eye or "not stated",
                "Date": str(scan.date or "not stated"),
                "Layers": sources[retina.layers_source],
                "Fovea": foveas[fovea.source],
                **({} if retina.bscan_measurements else measurement_facts(retina.measurements)),
                **finding_facts(retina.bscan_measurements or retina.measurements),
                "Signs of nAMD": signs_fact(signs),
                "Quality": verdict if quality.passed else f"FAILED: {'; '.join(quality.reasons)}",
                **({"Notes": "; ".join(quality.notes)} if quality.notes else {}),
                "Picture": str(picture or "add --picture F.png to see the layers and the crop"),
            }
        )
    )
