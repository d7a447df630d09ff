"""Self-contained HTML pages, in which a user's text stays text."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from amdprog.files import write_text
from amdprog.version import __version__

_TEMPLATES = Environment(
    loader=PackageLoader("amdprog", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template_name: str, **context: object) -> str:
    """Fill the template at this path in the package. An unknown variable is an error."""
    return _TEMPLATES.get_template(template_name).render(amdprog_version=__version__, **context)


def write_html(path: Path, template_name: str, **context: object) -> None:
    # A file's name need not be valid Unicode.
    write_text(path, render(template_name, **context).encode(errors="replace").decode())


def data_uri(content: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def sentence(message: str) -> str:
    """A message for the terminal, as a sentence on a page."""
    text = message.replace("`", "").rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."


_TEMPLATES.filters["sentence"] = sentence
