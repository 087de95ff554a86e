"""Assignment, NMS, IoU, loss and post-processing beside torchvision, on RetinaNet's anchors at 1344x800."""

import tracemalloc

import numpy as np
import torch
from torchvision import ops
from torchvision.models import detection

import anchorbox as ab
from benchmarks.timing import HEIGHT, WIDTH, clustered, compare, header, objects

GRID = ab.preset("torchvision-retinanet").grid(width=WIDTH, height=HEIGHT)
ANCHORS = torch.tensor(GRID.xyxy)


def retinanet():
    backbone = torch.nn.Identity()
    backbone.out_channels = 4
    return detection.RetinaNet(backbone, 80)


def assignment(name, boxes, source=GRID):
    tensor, matcher = torch.tensor(boxes), retinanet().proposal_matcher

    def theirs():
        return matcher(ops.box_iou(tensor, ANCHORS))

    assert np.array_equal(ab.assign(source, boxes).box_index, theirs())
    compare(
        name, theirs, lambda: ab.assign(source, boxes), lambda: ab.assign(source, tensor), 3 if len(boxes) > 500 else 5
    )


def suppression(name, boxes, rng):
    scores = rng.random(len(boxes), np.float32)
    tensors = torch.tensor(boxes), torch.tensor(scores)
    assert np.array_equal(ab.nms(boxes, scores), ops.nms(*tensors, 0.5))
    compare(name, lambda: ops.nms(*tensors, 0.5), lambda: ab.nms(boxes, scores), lambda: ab.nms(*tensors))


def overlap(name, ours, theirs, rng):
    arrays = objects(rng, 1000, 50), objects(rng, 1000, 50)
    tensors = list(map(torch.tensor, arrays))
    assert np.allclose(ours(*arrays), theirs(*tensors), atol=1e-5)
    compare(name, lambda: theirs(*tensors), lambda: ours(*arrays), lambda: ours(*tensors))


def head(rng, mean):
    return (
        rng.normal(mean, 1, (1, len(GRID), 80)).astype(np.float32),
        rng.normal(0, 0.2, (1, len(GRID), 4)).astype(np.float32),
    )


def loss(rng):
    model, (logits, offsets) = retinanet(), (torch.tensor(each, requires_grad=True) for each in head(rng, -6.5))
    boxes, labels = torch.tensor(objects(rng, 7, 100)), torch.tensor(rng.integers(0, 80, 7))

    def backward(terms):
        total = sum(terms.values())
        return total.item(), torch.autograd.grad(total, [logits, offsets])

    def theirs():
        outputs = {"cls_logits": logits, "bbox_regression": offsets}
        return backward(model.compute_loss([{"boxes": boxes, "labels": labels}], outputs, [ANCHORS]))

    def ours():
        return backward(ab.detection_loss(GRID, logits, offsets, [boxes], [labels]))

    assert np.isclose(ours()[0], theirs()[0], rtol=1e-4)
    compare("Loss, forward and backward, 80 classes", theirs, None, ours, rounds=3)


def postprocessing(name, arrays):
    model, tensors, sizes = retinanet(), list(map(torch.tensor, arrays)), list(map(len, GRID.levels))

    def theirs():
        outputs = {"cls_logits": tensors[0].split(sizes, 1), "bbox_regression": tensors[1].split(sizes, 1)}
        return model.postprocess_detections(outputs, [ANCHORS.split(sizes)], [(HEIGHT, WIDTH)])[0]

    assert np.allclose(ab.postprocess(GRID, *arrays)[0].scores, theirs()["scores"], atol=1e-6)
    compare(name, theirs, lambda: ab.postprocess(GRID, *arrays), lambda: ab.postprocess(GRID, *tensors))


def dense_atss(boxes, centers, top_k=9):
    overlaps = ops.box_iou(ANCHORS_ATSS, boxes)
    distances = (centers[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2).square().sum(-1).sqrt()
    levels = zip(distances.split(list(map(len, GRID_ATSS.levels))), GRID_ATSS.level_starts, strict=False)
    near = torch.cat([level.topk(top_k, dim=0, largest=False).indices + start for level, start in levels])
    values = overlaps.gather(0, near)
    inside = torch.cat([centers[near] - boxes[:, :2], boxes[:, 2:] - centers[near]], -1).amin(-1) > 0.01
    chosen = (values >= values.mean(0) + values.std(0)) & inside
    best, owner = torch.full_like(overlaps, -1).scatter_(0, near, torch.where(chosen, values, -1)).max(1)
    return torch.where(best >= 0, owner, -1)


GRID_ATSS = ab.preset("mmdet-atss").grid(width=WIDTH, height=HEIGHT)
ANCHORS_ATSS = torch.tensor(GRID_ATSS.xyxy)


def main():
    rng = np.random.default_rng()
    header("torchvision")
    for count, median in ((7, 100), (100, 50), (1000, 24)):
        assignment(f"Assign {count:,} objects", objects(rng, count, median))
    assignment("Assign 20 huge objects", objects(rng, 20, 900))
    assignment("Assign 100 objects, anchors as a plain array", objects(rng, 100, 50), GRID.xyxy)
    for count in (10, 1000, 5000, 30_000):
        suppression(f"NMS of {count:,} clustered boxes", clustered(rng, count), rng)
    suppression("NMS of 5,000 boxes that all overlap", np.float32(rng.normal((100, 100, 300, 300), 5, (5000, 4))), rng)
    suppression("NMS of 5,000 boxes that hardly ever do", objects(rng, 5000, 3), rng)
    overlap("IoU of 1,000 x 1,000 boxes", ab.iou, ops.box_iou, rng)
    overlap("GIoU of 1,000 x 1,000 boxes", ab.giou, ops.generalized_box_iou, rng)
    overlap("CIoU of 1,000 x 1,000 boxes", ab.ciou, ops.complete_box_iou, rng)
    loss(rng)
    postprocessing("Post-processing, 80 classes", head(rng, -6.5))
    postprocessing("Post-processing, every score above the threshold", head(rng, 0))

    print()
    header("Dense torch")
    boxes, centers = objects(rng, 100, 50), (ANCHORS_ATSS[:, :2] + ANCHORS_ATSS[:, 2:]) / 2
    tensor = torch.tensor(boxes)
    assert np.array_equal(ab.assign(GRID_ATSS, boxes).box_index, dense_atss(tensor, centers))
    compare(
        "ATSS, 100 objects",
        lambda: dense_atss(tensor, centers),
        lambda: ab.assign(GRID_ATSS, boxes),
        lambda: ab.assign(GRID_ATSS, tensor),
    )

    boxes = objects(rng, 1000, 24)
    tracemalloc.start()  # NumPy and Numba both allocate through Python, so this sees the kernels' scratch too.
    ab.assign(GRID, boxes)
    print(f"\nAssigning 1,000 objects allocates {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB at most.")
    tracemalloc.stop()
