"""`export`: a checkpoint as one ONNX file, with its spec and class names inside."""

from pathlib import Path

from anchorbox.errors import TRAIN_MODULES, AnchorboxError, require_modules
from anchorbox.files import PathLike, write_atomically
from anchorbox.inference.runs import is_exported, model_file


def export(run: PathLike, out: PathLike) -> Path:
    """Write a training folder's best checkpoint, or any other, as ONNX. `Detector.load` runs it without PyTorch.

    The file is run beside the checkpoint first, and is written only if their outputs agree.
    """
    if not is_exported(target := Path(out)):
        raise AnchorboxError(f"{target} must end in .onnx.")
    if is_exported(source := model_file(run)):
        raise AnchorboxError(f"{source} is exported already. Give a training folder or a checkpoint.")
    require_modules("Exporting", *TRAIN_MODULES, "onnx", "onnxscript", "onnxruntime")
    from anchorbox.inference.tracing import to_onnx
    from anchorbox.models.checkpoint import load_checkpoint

    write_atomically(target, to_onnx(load_checkpoint(source)[0], target))
    return target
