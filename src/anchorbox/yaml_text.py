"""Parsing users' YAML, within limits: a few lines of aliases can stand for billions of values."""

from pathlib import Path
from typing import Any

import yaml

from anchorbox.errors import AnchorboxError

_DEEPEST, _MOST_VALUES = 100, 1_000_000


def parse_yaml(text: str, path: Path, loader: type[yaml.BaseLoader | yaml.SafeLoader]) -> Any:
    try:
        _require_modest(text, path)
        return yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise AnchorboxError(f"{path} is not valid YAML: {error}") from error


def _require_modest(text: str, path: Path) -> None:
    values, sizes, unclosed = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            sizes[event.anchor] = _MOST_VALUES  # Until it closes, an alias to it has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > _DEEPEST:
            raise AnchorboxError(f"{path} is nested more than {_DEEPEST} levels deep, which is the limit.")
        if values > _MOST_VALUES:
            raise AnchorboxError(f"{path} holds over {_MOST_VALUES:,} values with its aliases, which is the limit.")
