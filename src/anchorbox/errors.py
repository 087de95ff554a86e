"""The error and the warning that anchorbox raises over users' input."""

import difflib
import importlib.util
from collections.abc import Iterable


class AnchorboxError(ValueError):
    """Bad input. The message names the value or file, the cause and the fix."""


class AnchorboxWarning(UserWarning):
    """Input that can be used, but probably does not mean what the caller thinks."""


def choices_hint(given: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, and all of them."""
    known = list(choices)
    nearest = difflib.get_close_matches(str(given), known, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Choose from: {', '.join(known)}."


def require_train_extra(purpose: str) -> None:
    """Name the missing extra before a bare ImportError can."""
    if missing := [name for name in ("torch", "timm", "safetensors", "hotcoco") if not importlib.util.find_spec(name)]:
        raise AnchorboxError(
            f'{purpose} needs {", ".join(missing)}. In the anchorbox folder, run: pip install ".[train]"'
        )
