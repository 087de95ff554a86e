"""The error and the warning that anchorbox raises over users' input."""

import difflib
import importlib.util
from collections.abc import Iterable

TRAIN_MODULES = ("torch", "torchvision", "timm", "safetensors", "hotcoco")


class AnchorboxError(ValueError):
    """Bad input. The message names the value or file, the cause and the fix."""


class NotFiniteError(AnchorboxError):
    """An array holds NaN or infinity."""


class AnchorboxWarning(UserWarning):
    """Input that can be used, but probably does not mean what the caller thinks."""


def choices_hint(given: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, and all of them."""
    known = list(choices)
    nearest = difflib.get_close_matches(str(given), known, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Choose from: {', '.join(known)}."


def require_modules(purpose: str, *modules: str) -> None:
    """Name the missing extra before a bare ImportError can."""
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        extras = ",".join(sorted({"onnx" if name.startswith("onnx") else "train" for name in missing}))
        raise AnchorboxError(f"{purpose} needs {', '.join(missing)}. Run: {_install_command(extras)}")


def _install_command(extras: str) -> str:
    """From wherever this copy came from: by its bare name, pip could fetch some other package."""
    import importlib.metadata
    import json
    import shlex
    import urllib.parse

    try:
        origin = json.loads(importlib.metadata.distribution("anchorbox").read_text("direct_url.json") or "null")
    except importlib.metadata.PackageNotFoundError:
        return f"pip install '.[{extras}]', in the anchorbox folder"
    if origin is None:
        return f"pip install 'anchorbox[{extras}]'"
    if origin.get("dir_info", {}).get("editable"):
        folder = urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path)
        return f"pip install -e {shlex.quote(f'{folder}[{extras}]')}"
    source = origin["url"]
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    return f"pip install {shlex.quote(f'anchorbox[{extras}] @ {source}')}"
