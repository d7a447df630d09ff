"""The profiles that a study's params.yaml starts from."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from io import StringIO
from typing import Any

from ruamel.yaml import YAML

from amdprog.params import Params
from amdprog.progress import console
from amdprog.study import TEMPLATES
from amdprog.version import __version__


def params_text(profile: str, changes: Mapping[str, Any]) -> str:
    params = YAML().load(TEMPLATES / "params.yaml")
    for layer in (_profiles()[profile], changes, {"amdprog_version": __version__}):
        _lay_over(params, layer)
    return yaml_text(params)


def yaml_text(content: object) -> str:
    yaml, text = YAML(), StringIO()
    yaml.width = 1000
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(content, text)
    return text.getvalue()


def warn_if_unused(params: Params, unused: Iterable[str], choice: str) -> None:
    """Name those of the `unused` parameters or sections that the user has changed.

    A study does not record its profile, so changes are counted from the nearest one.
    """
    ours, sections = dict(_leaves(params.model_dump())), tuple(f"{name}." for name in unused)
    changes = []
    for profile in _profiles().values():
        theirs = dict(_leaves(Params.model_validate(profile).model_dump()))
        changes.append([name for name in ours if ours[name] != theirs.get(name)])
    for name in min(changes, key=len):
        if f"{name}.".startswith(sections):
            console.print(f"Warning: {name} has no effect with {choice}.")


def _profiles() -> dict[str, Any]:
    return dict(YAML(typ="safe").load(TEMPLATES / "profiles.yaml"))


def _leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _lay_over(base: MutableMapping[str, Any], changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if isinstance(value, Mapping):
            _lay_over(base[name], value)
        else:
            base[name] = value
