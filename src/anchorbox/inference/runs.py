"""The files of a training run, and which of them a RUN argument means."""

from pathlib import Path

from anchorbox.errors import AnchorboxError
from anchorbox.files import PathLike

BEST, LAST = "best.safetensors", "last.safetensors"


def model_file(run: PathLike) -> Path:
    path = Path(run)
    file = next((path / name for name in (BEST, LAST) if (path / name).is_file()), path)
    if not file.is_file():
        cause = f"holds no {BEST}" if path.is_dir() else "does not exist"
        raise AnchorboxError(f"{path} {cause}. Give the folder that `anchorbox train --out` wrote, or a model's file.")
    return file


def is_exported(file: Path) -> bool:
    return file.suffix.lower() == ".onnx"
