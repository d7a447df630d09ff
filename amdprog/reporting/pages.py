"""Self-contained HTML pages, in which a user's text stays text."""

import datetime
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from amdprog.files import atomic
from amdprog.reporting.wording import number
from amdprog.version import __version__

COLOURS = {
    **{"ILM": "#56b4e9", "RPE": "#f0e442", "BM": "#ff6e3a", "crop": "#2ee6a6"},
    **{"drusen": "#ffb224", "detachment": "#a78bfa", "atrophy": "#7be07b"},
    **{"intraretinal": "#ff4fd8", "subretinal": "#22e0ee"},
}
"""Of all that is drawn over a scan, in pages and figures alike."""

STUDY_PAGES = {
    "quality.html": ("Scan quality", "register"),
    "index.html": ("Results", "evaluate"),
    "next-visit.html": ("Next visit", "evaluate-forecast"),
}
"""The pages in a study's reports/, which link to each other: their titles and their stages."""

_TEMPLATES = Environment(
    loader=PackageLoader("amdprog", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template_name: str, **context: object) -> str:
    """Fill the template at this path in the package. An unknown variable is an error."""
    return _TEMPLATES.get_template(template_name).render(**context)


def write_html(path: Path, template_name: str, **context: object) -> None:
    """Piece by piece, so that a generator in the `context` keeps a large page out of memory."""
    pieces = _TEMPLATES.get_template(template_name).generate(**context)
    # A file's name need not be valid Unicode.
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(pieces)


def data_uri(content: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def sentence(message: str) -> str:
    """A message for the terminal, as a sentence on a page."""
    text = message.replace("`", "").rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."


def day(date: datetime.date | None) -> str:
    return f"{date.day} {date:%b %Y}" if date else "no date"


def side(eye: str | None) -> str:
    return {"OD": "Right eye (OD)", "OS": "Left eye (OS)"}.get(eye or "", "Eye not stated")


def figure(value: float | None, digits: int, signed: bool = False) -> str:
    """What rounds to 0 has no sign."""
    return number(value, f"{'+' if signed and round(value or 0, digits) else 'z'}.{digits}f")


_TEMPLATES.filters.update(sentence=sentence, day=day, side=side, figure=figure)
_TEMPLATES.globals.update(
    amdprog_version=__version__, overlay_colours=COLOURS, study_pages=STUDY_PAGES
)
