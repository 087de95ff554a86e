"""`detection_loss`: checks a batch's outputs and labels, assigns, and gives the class, box and objectness terms."""

from typing import Any, cast

from anchorbox.anchors.grid import AnchorGrid
from anchorbox.anchors.heads import BalancedSampling, Head
from anchorbox.anchors.mismatch import count_mismatch
from anchorbox.anchors.rules import AnyRule
from anchorbox.arrays import Array, host_labels, is_tensor, leader, like, namespace, require_finite, to_numpy, widened
from anchorbox.assignment.assign import assign, resolve_rule
from anchorbox.assignment.inputs import is_batch, padded, padded_boxes, require_one_each
from anchorbox.assignment.result import Assignment
from anchorbox.assignment.targets import require_fitting
from anchorbox.errors import AnchorboxError
from anchorbox.kernels.dispatch import uses_triton
from anchorbox.losses.batch import Batch, batch_loss
from anchorbox.losses.terms import require_classes


def detection_loss(
    grid: AnchorGrid,
    class_logits: Array,
    offsets: Array,
    boxes: Any,
    labels: Any,
    *,
    objectness: Array = None,
    assignment: Assignment | None = None,
    rule: AnyRule | None = None,
    ignore: Any = None,
    image_sizes: Any = None,
    seed: Any = None,
    across_ranks: bool = False,
    **settings: Any,
) -> dict[str, Array]:
    """The training loss of a dense head. With `torchvision-retinanet` it equals torchvision's RetinaNet.

    With CUDA tensors throughout it never waits for the GPU, so it can be captured in a CUDA graph. A bad box or
    label is then raised by a later call or by `check_gpu`, and outputs that are not finite give such a loss.

    Args:
        class_logits: (B, A, C), with a background column if the spec's head has one. None, with `objectness`, for
            a proposal network.
        offsets: (B, A, 4).
        boxes: For each image, (G, 4) xyxy. G may be 0: the image then trains as background.
        labels: For each image, (G,) classes from 0.
        objectness: (B, A) logits. It then tells objects from background, and only positives learn a class.
        assignment: A ready one. Otherwise `rule`, `ignore` and `image_sizes` go to `assign`.
        seed: For balanced sampling; see `sample_balanced`.
        across_ranks: Under DistributedDataParallel, normalise by the counts of all ranks, so that the averaged
            gradient is that of one large batch. Every rank must then make this call.
        **settings: Any field of the spec's `Loss` or rule, such as `box_loss="giou"` or `positive=0.6`.

    Returns:
        The weighted scalars "class", "box" and "objectness", for the outputs that were given. Sum them to train.
    """
    if not isinstance(grid, AnchorGrid):
        raise AnchorboxError(f"grid must come from spec.grid(width=..., height=...), got {type(grid).__name__}.")
    if class_logits is None and objectness is None:
        raise AnchorboxError("Pass class_logits, objectness or both.")
    for_rule = {name: settings.pop(name) for name in list(settings) if hasattr(rule or grid.spec.rule, name)}
    loss, head = grid.spec.loss.replace(**settings), grid.spec.head
    outputs = _checked_outputs(grid, class_logits=class_logits, offsets=offsets, objectness=objectness)
    class_logits, offsets, objectness = outputs.get("class_logits"), outputs["offsets"], outputs.get("objectness")

    if not is_batch(boxes):
        raise AnchorboxError("boxes must be a list with one (G, 4) array for each image. For one image, pass [boxes].")
    require_one_each(len(boxes), len(offsets), "boxes")
    gpu = offsets if uses_triton(offsets) else None
    table, counts = padded_boxes(boxes, "boxes", gpu), [len(each) for each in boxes]
    if assignment is None:
        rule = resolve_rule(grid, rule).replace(**for_rule)
        # Boxes that are on the host anyway are matched there, and rules in float64 must see them unrounded.
        is_packed = gpu is not None and uses_triton(leader(*boxes)) and leader(*boxes).itemsize <= 4
        assignment = assign(grid, table if is_packed else boxes, rule, ignore=ignore, image_sizes=image_sizes)
        if isinstance(loss.sampling, BalancedSampling) and not is_tensor(assignment.box_index):
            assignment.box_index = like(assignment.box_index, offsets)  # As a tensor, it follows torch's seed.
    else:
        require_fitting(assignment, counts, len(grid), look=gpu is None or not uses_triton(assignment.box_index))

    if class_logits is None:
        classes = namespace(table).zeros(table.shape[:2], dtype=namespace(table).int64, device=table.device)
    else:
        classes = padded_labels(labels, counts, class_logits, head)
    batch = Batch(grid, grid.spec, table, classes, offsets, class_logits, objectness)
    terms = batch_loss(batch, assignment, loss, seed, across_ranks)
    if gpu is None and not namespace(offsets).isfinite(sum(terms.values())):
        for name, output in outputs.items():
            require_finite(output, name)
    return terms


def _checked_outputs(grid: AnchorGrid, **given: Array) -> dict[str, Array]:
    template, outputs = leader(*given.values()), {}
    for name, output in given.items():
        if output is None and name != "offsets":
            continue
        output = cast("Array", output if is_tensor(output) else to_numpy(output, name))
        if not (output.is_floating_point() if is_tensor(output) else output.dtype.char in "efd"):
            output = widened(output, name)
        output = like(output, template)
        if name == "objectness" and output.shape[2:] == (1,):
            output = output[..., 0]
        wanted = {"class_logits": "(B, A, C)", "offsets": "(B, A, 4)", "objectness": "(B, A)"}[name]
        if output.ndim != wanted.count(",") + 1 or (name == "offsets" and output.shape[2] != 4):
            raise AnchorboxError(f"{name} must have shape {wanted}, got {tuple(output.shape)}.")
        if output.shape[1] != len(grid):
            raise count_mismatch(grid, name, [output.shape[1]])
        outputs[name] = output
    for name, output in outputs.items():
        require_one_each(len(output), len(outputs["offsets"]), name)
    return outputs


def padded_labels(labels: Any, counts: list[int], class_logits: Array, head: Head) -> Array:
    """(B, G) int64, on the GPU if the logits are. Those that are there already are checked by the kernel."""
    require_one_each(0 if labels is None else len(labels), len(counts), "labels")
    (first, stop), gpu, rows = head.class_columns(class_logits.shape[2]), uses_triton(class_logits), []
    for image, (each, count) in enumerate(zip(labels, counts, strict=True)):
        if gpu and uses_triton(each) and each.shape == (count,):
            rows.append(each.long())
        else:
            name = f"labels[{image}]"
            rows.append(require_classes(host_labels(each, count, name), stop - first, name))
    return padded(rows, 0, class_logits if gpu else None)
