"""Each operation on each input, ready to run in anchorbox and in every peer that has it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torchvision import ops
from torchvision.models import detection

import anchorbox as ab
from anchorbox.anchors.spec import _cached_grid
from anchorbox.arrays import to_numpy
from benchmarks.inputs import HEIGHT, WIDTH, clustered, head, objects

SPEC = ab.preset("torchvision-retinanet")
GRID, SMALL_GRID = SPEC.grid(width=WIDTH, height=HEIGHT), SPEC.grid(width=320, height=320)


class Case(NamedTuple):
    """`ours` takes `inputs` as NumPy arrays or as tensors. `agree` takes our result and a peer's."""

    name: str
    inputs: list
    ours: Callable
    peers: dict[str, Callable]
    agree: Callable
    torch_only: bool = False
    headline: bool = False


def equal(ours, theirs):
    return np.array_equal(to_numpy(ours), to_numpy(theirs))


def close(ours, theirs):
    return np.allclose(to_numpy(ours), to_numpy(theirs), rtol=1e-4, atol=1e-3 if abs(ours).max() > 9 else 1e-5)


def retinanet(classes=80):
    backbone = torch.nn.Identity()
    backbone.out_channels = 4
    return detection.RetinaNet(backbone, classes)


def torchvision(call, compiled=False):
    """Compiling takes long, so only the usual sizes get it, and only on a CPU."""
    if compiled:
        torch.compiler.reset()
    return {"torchvision": call} | ({"torch.compile": torch.compile(call, dynamic=False)} if compiled else {})


class Cases:
    """On a GPU, whatever takes a batch gets 8 images."""

    def __init__(self, device):
        self.device, self.batch, self.rng = device, 8 if device == "cuda" else 1, np.random.default_rng()
        self.tensor, self.compiles = functools.partial(torch.tensor, device=device), device == "cpu"

    def __iter__(self):
        rng = self.rng
        if self.device == "cpu":
            yield self.grid()
        yield self.assign("Assign 7 objects at 320x320", 7, 40, SMALL_GRID)
        yield self.assign("Assign 7 objects", 7, 100, compiled=self.compiles)
        yield self.assign("Assign 100 objects", 100, 50, compiled=self.compiles)
        yield self.assign("Assign 1,000 objects", 1000, 24)._replace(headline=True)
        yield self.assign("Assign 20 huge objects", 20, 900)
        yield self.assign("Assign 100 objects, anchors as a plain array", 100, 50, plain=True)
        yield self.atss()
        for count in (10, 1000, 5000):
            yield self.overlap("IoU", count, ab.iou, ops.box_iou)
        yield self.overlap("GIoU", 1000, ab.giou, ops.generalized_box_iou)
        yield self.overlap("CIoU", 1000, ab.ciou, ops.complete_box_iou)
        for count in (10, 1000, len(GRID)):
            yield from self.coding(count)
        yield self.loss("Loss at 320x320, 3 classes", SMALL_GRID, 3, 7)
        yield self.loss("Loss", GRID, 80, 7, usual=True)
        yield self.loss("Loss, 500 objects", GRID, 80, 500)
        yield self.postprocess("Post-processing at 320x320, 3 classes", SMALL_GRID, 3, -6.5)
        yield self.postprocess("Post-processing", GRID, 80, -6.5, usual=True)
        yield self.postprocess("Post-processing, every score above the threshold", GRID, 80, 0)
        for count in (10, 1000, 5000, 30_000):
            yield self.nms(f"NMS of {count:,} boxes", clustered(rng, count))._replace(headline=count > 10)
        yield self.nms("NMS of 5,000 that all overlap", np.float32(rng.normal((100, 100, 300, 300), 5, (5000, 4))))
        yield self.nms("NMS of 5,000 that hardly ever do", objects(rng, 5000, 3))

    def grid(self):
        generator = retinanet().anchor_generator
        images = detection.image_list.ImageList(torch.empty(1, 0, 768, 1280), [(768, 1280)])
        maps = [torch.empty(0, 768 // stride, 1280 // stride) for stride in (8, 16, 32, 64, 128)]

        def ours():
            _cached_grid.cache_clear()  # Both sides then free one result before they make the next.
            return SPEC.grid(width=1280, height=768).xyxy

        return Case("Lay 184,140 anchors, uncached", [], ours, torchvision(lambda: generator(images, maps)[0]), equal)

    def assign(self, name, count, median, grid=GRID, compiled=False, plain=False):
        boxes = [objects(self.rng, count, median, grid.width, grid.height) for _ in range(self.batch)]
        tensors, anchors, matcher = list(map(self.tensor, boxes)), self.tensor(grid.xyxy), retinanet().proposal_matcher
        peers = torchvision(lambda: torch.stack([matcher(ops.box_iou(each, anchors)) for each in tensors]), compiled)
        source = grid.xyxy if plain else grid
        # A compiled IoU rounds differently, which moves a few ties.
        agree = (lambda ours, theirs: (to_numpy(ours) != to_numpy(theirs)).mean() < 1e-3) if compiled else equal
        case = Case(name, boxes, lambda *each: ab.assign(source, each).box_index, peers, agree, headline=compiled)
        assert not compiled or equal(case.ours(*tensors), peers["torchvision"]())
        return case

    def atss(self):
        grid = ab.preset("mmdet-atss").grid(width=WIDTH, height=HEIGHT)
        array = objects(self.rng, 100, 50)
        boxes, anchors = self.tensor(array), self.tensor(grid.xyxy)
        centers = (anchors[:, :2] + anchors[:, 2:]) / 2

        def dense():
            overlaps = ops.box_iou(anchors, boxes)
            distances = (centers[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2).square().sum(-1).sqrt()
            levels = zip(distances.split(list(map(len, grid.levels))), grid.level_starts, strict=False)
            near = torch.cat([level.topk(9, dim=0, largest=False).indices + start for level, start in levels])
            values = overlaps.gather(0, near)
            inside = torch.cat([centers[near] - boxes[:, :2], boxes[:, 2:] - centers[near]], -1).amin(-1) > 0.01
            chosen = (values >= values.mean(0) + values.std(0)) & inside
            best, owner = torch.full_like(overlaps, -1).scatter_(0, near, torch.where(chosen, values, -1)).max(1)
            return torch.where(best >= 0, owner, -1)

        return Case("ATSS, 100 objects", [array], lambda each: ab.assign(grid, each).box_index, {"torch": dense}, equal)

    def overlap(self, name, count, ours, theirs):
        arrays = [objects(self.rng, count, 50) for _ in range(2)]
        usual = (name, count) == ("IoU", 1000)
        peers = torchvision(functools.partial(theirs, *map(self.tensor, arrays)), self.compiles and count == 1000)
        if name == "IoU" and self.device == "cpu":
            import hotcoco

            first, second = (ab.convert(each.astype(np.float64), "xyxy", "xywh") for each in arrays)
            peers["hotcoco"] = functools.partial(hotcoco.mask.bbox_iou, first, second, [False] * count)
        return Case(f"{name} of {count:,} x {count:,}", arrays, ours, peers, close, headline=usual)

    def coding(self, count):
        anchors, boxes = (objects(self.rng, count, 50) for _ in range(2))
        offsets, coder = head(self.rng, 1, count, 0)[1][0], retinanet().box_coder
        tensors = list(map(self.tensor, (anchors, boxes, offsets)))
        encoder = torchvision(lambda: coder.encode_single(tensors[1], tensors[0]))
        yield Case(f"Encode {count:,} boxes", [anchors, boxes], ab.encode, encoder, close)
        decoder = torchvision(lambda: coder.decode_single(tensors[2], tensors[0]))
        yield Case(f"Decode {count:,} boxes", [anchors, offsets], ab.decode, decoder, close)

    def loss(self, name, grid, classes, count, usual=False):
        arrays, model = head(self.rng, self.batch, len(grid), classes), retinanet(classes)
        logits, offsets = (self.tensor(each, requires_grad=True) for each in arrays)
        median, anchors = 100 if count < 100 else 24, [self.tensor(grid.xyxy)] * self.batch
        boxes = [self.tensor(objects(self.rng, count, median, grid.width, grid.height)) for _ in anchors]
        labels = [self.tensor(self.rng.integers(0, classes, count)) for _ in anchors]
        targets = [{"boxes": each, "labels": names} for each, names in zip(boxes, labels, strict=True)]

        def with_backward(forward):
            total = sum(forward().values())
            return total.detach(), *torch.autograd.grad(total, [logits, offsets])

        def ours(*_):
            return with_backward(lambda: ab.detection_loss(grid, logits, offsets, boxes, labels))

        outputs = {"cls_logits": logits, "bbox_regression": offsets}
        forwards = torchvision(lambda: model.compute_loss(targets, outputs, anchors), usual and self.compiles)
        peers = {peer: functools.partial(with_backward, forward) for peer, forward in forwards.items()}

        def agree(ours, theirs):
            return all((mine - other).norm() <= 0.05 * other.norm() for mine, other in zip(ours, theirs, strict=True))

        assert all(map(close, ours(), peers["torchvision"]()))  # Only the compiled one, with its ties, needs more room.
        return Case(name, list(arrays), ours, peers, agree, torch_only=True, headline=usual)

    def postprocess(self, name, grid, classes, mean, usual=False):
        arrays, model = head(self.rng, self.batch, len(grid), classes, mean), retinanet(classes)
        sizes = list(map(len, grid.levels))
        logits, offsets = (self.tensor(each).split(sizes, 1) for each in arrays)
        anchors, shapes = [self.tensor(grid.xyxy).split(sizes)] * self.batch, [(grid.height, grid.width)] * self.batch
        outputs = {"cls_logits": logits, "bbox_regression": offsets}
        peers = torchvision(lambda: model.postprocess_detections(outputs, anchors, shapes), usual and self.compiles)

        def agree(ours, theirs):
            return all(close(mine.scores, other["scores"]) for mine, other in zip(ours, theirs, strict=True))

        return Case(name, list(arrays), functools.partial(ab.postprocess, grid), peers, agree, headline=usual)

    def nms(self, name, boxes):
        scores = np.float32((1 + self.rng.permutation(len(boxes))) / len(boxes))  # Peers break ties differently.
        peers = torchvision(functools.partial(ops.nms, self.tensor(boxes), self.tensor(scores), 0.5))
        if self.device == "cpu":
            import cv2
            import lsnms

            sized, shifted = ab.convert(boxes.astype(np.float64), "xyxy", "xywh"), boxes - np.float64(boxes.min())
            peers["OpenCV"] = functools.partial(cv2.dnn.NMSBoxes, sized, scores, 0, 0.5)
            peers["lsnms"] = functools.partial(lsnms.nms, shifted, scores.astype(np.float64), 0.5)
        return Case(name, [boxes, scores], ab.nms, peers, equal)
