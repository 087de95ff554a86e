"""What the config readers share: safe YAML, inheritance, and a way to state a default."""

import warnings
from pathlib import Path
from typing import Any

import yaml

from anchorbox.anchors.configs.expressions import Unknown, evaluate_text, known
from anchorbox.errors import AnchorboxError, AnchorboxWarning
from anchorbox.files import read_text
from anchorbox.yaml_text import parse_yaml


def read_yaml(path: Path) -> dict[Any, Any]:
    class Loader(yaml.SafeLoader):
        """Detectron2's stock RetinaNet gives its sizes as an `eval` tag; that text is worked out, not run."""

    def tagged(loader: Loader, tag: str, node: Any) -> Any:
        if tag.endswith("python/tuple"):
            return loader.construct_sequence(node, deep=True)
        if tag.endswith("python/object/apply:eval") and isinstance(node, yaml.SequenceNode):
            return evaluate_text(str(node.value[0].value), str(path))
        return Unknown(f"the tag {tag} ({path}, line {node.start_mark.line + 1})")

    Loader.add_multi_constructor("", tagged)
    document = parse_yaml(read_text(path), path, Loader)
    return document if isinstance(document, dict) else {}


def merged(base: dict[Any, Any], changes: dict[Any, Any]) -> dict[Any, Any]:
    """`changes` laid over `base`, section by section. MMEngine's `_delete_` replaces a section instead."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            inherited = base.get(key)
            value = merged(inherited if isinstance(inherited, dict) and not value.get("_delete_") else {}, value)
        if key != "_delete_":
            result[key] = value
    return result


def base_file(path: Path, name: Any, chain: tuple[Path, ...]) -> Path:
    """The config that `path` inherits from. `chain` holds those on the way to `path`."""
    base = path.parent / str(known(name, "The base config")).replace("\\", "/")
    if not base.is_file():
        raise AnchorboxError(
            f"{path} inherits from {name}, which is not at {base}. Put it there, or give a fully merged config."
        )
    if base.resolve() in (*chain, path.resolve()):
        raise AnchorboxError(f"{path} inherits from {name}, which inherits from it in turn.")
    return base


def assume(path: Path, default: str) -> None:
    warnings.warn(f"{path} {default}", AnchorboxWarning, skip_file_prefixes=(str(Path(__file__).parents[2]),))


def as_pairs(numbers: Any, name: str) -> list[tuple[Any, Any]]:
    if not isinstance(numbers, list) or not numbers or len(numbers) % 2:
        raise AnchorboxError(f"{name} must list width, height pairs, got {numbers!r}.")
    return list(zip(numbers[::2], numbers[1::2], strict=True))
