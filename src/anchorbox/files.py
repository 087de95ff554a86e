"""Reading and writing users' files."""

import contextlib
import io
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path

from anchorbox.errors import AnchorboxError

type PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 4 << 30  # COCO's training labels are a ninth of this.

_WITHOUT_WAITING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def read_bytes(path: Path, most: int | None = None) -> bytes:
    """An ordinary file, or its first `most` bytes. A pipe or a device might never end."""
    try:
        descriptor = os.open(path, _WITHOUT_WAITING)
        try:
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                raise AnchorboxError(f"{path} is not an ordinary file.")
            if most is not None:
                return os.read(descriptor, min(most, status.st_size))
            if status.st_size > MAX_FILE_BYTES:
                raise AnchorboxError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GB. Split it.")
            return io.FileIO(descriptor, closefd=False).readall()
        finally:
            os.close(descriptor)
    except OSError as error:
        raise AnchorboxError(f"{path} cannot be read: {error.strerror}.") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise AnchorboxError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def write_atomically(path: PathLike, content: bytes) -> None:
    """Write `path` whole or not at all, so that a full disk or Ctrl-C leaves the old file as it was."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise AnchorboxError(f"{path} is a folder or a device. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):  # A private file stays private.
                draft.chmod(target.stat().st_mode)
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
