"""Reading and writing users' files."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from anchorbox.errors import AnchorboxError

type PathLike = str | os.PathLike[str]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AnchorboxError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except OSError as error:
        raise AnchorboxError(f"{path} cannot be read: {error.strerror}.") from error


def write_atomically(path: PathLike, content: bytes) -> None:
    """Write `path` whole or not at all, so that a full disk or Ctrl-C leaves the old file as it was."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those that `write_atomically` left when its process was killed."""
    for draft in folder.glob(f".{'[0-9a-f]' * 12}.part"):
        draft.unlink()


def require_distinct(inputs: Iterable[PathLike | None], outputs: Iterable[Path | None]) -> None:
    """Refuse an output that would replace an input or another output."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise AnchorboxError(f"Writing {path} would replace a file that this command uses. Choose another name.")
        taken.add(path.resolve())
