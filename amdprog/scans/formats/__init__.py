"""A module for each format. Its `sources(path)` lists the scans in a file."""

from amdprog.scans.formats import (
    arrays,
    dicom,
    e2e,
    heyex_xml,
    images,
    research,
    topcon,
    vol,
    zeiss,
)
from amdprog.scans.source import Format

FORMATS = {
    suffix: format_
    for suffixes, format_ in {
        (".vol",): Format(vol.sources),
        (".e2e",): Format(e2e.sources),
        (".sdb", ".edb", ".pdb"): Format(e2e.refuse_database),
        (".xml",): Format(
            heyex_xml.sources, companions=heyex_xml.pictures, extras=heyex_xml.fundus_pictures
        ),
        (".fda", ".fds"): Format(topcon.sources),
        (".img",): Format(zeiss.sources, zeiss.why_passed_over),
        (".dcm", ".dicom"): Format(dicom.sources),
        (".nii",): Format(
            research.nifti_sources, research.why_passed_over, research.analyze_partner
        ),
        (".nrrd", ".nhdr"): Format(
            research.nrrd_sources, research.why_passed_over, research.data_files
        ),
        (".mha", ".mhd"): Format(research.metaimage_sources, companions=research.data_files),
        (".npy", ".npz", ".mat"): Format(arrays.sources, arrays.why_passed_over),
        images.SUFFIXES: Format(images.file_sources),
    }.items()
    for suffix in suffixes
}
"""By suffix. `read.py` adds the zip, which holds any of these."""

FORMAT_NAMES = (
    "Heidelberg .vol, .e2e or XML, Topcon .fda or .fds, Zeiss .img, DICOM, NIfTI, MetaImage, "
    "NRRD, NumPy, MATLAB, a multi-page TIFF, a folder of numbered B-scans, or a zip of any of these"
)
