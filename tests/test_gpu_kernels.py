"""The Triton kernels give what the CPU kernels give. Without a GPU they run under Triton's interpreter."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import anchorbox as ab
from anchorbox.kernels import dispatch
from anchorbox.kernels.codes import RESCUES
from tests.oracles import assert_close, assert_equal, random_boxes

# The interpreter computes masked lanes too, with NumPy, which warns of what it finds there.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

MODULES = ("atss", "box_loss", "deltas", "iou", "line_up", "loss", "max_iou", "nms", "search", "select", "yolo")
LAUNCHES = {}
SIZE = {"width": 64, "height": 64}
RETINANET = ab.preset("torchvision-retinanet").grid(**SIZE)


@pytest.fixture(autouse=True)
def recorded(gpu, monkeypatch):
    """Notes each distinct launch, for the last test to compile. Set, `in_kernel` says that one is running."""
    from triton.runtime.jit import mangle_type

    from anchorbox.kernels.gpu.jit import launch

    in_kernel = []

    def record(kernel, programs, *arguments, **options):
        in_kernel.append(True)
        types = [None if each is None else mangle_type(each) for each in arguments]
        entry = [kernel.fn.__module__, kernel.fn.__name__, types, options]
        LAUNCHES[json.dumps(entry)] = entry
        launch(kernel, programs, *arguments, **options)
        in_kernel.pop()

    for name in MODULES:
        monkeypatch.setattr(importlib.import_module(f"anchorbox.kernels.gpu.{name}"), "launch", record)
    return in_kernel


@contextlib.contextmanager
def on_cpu_kernels():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "TRITON_DEVICES", set())
        yield


def some_boxes(rng, counts=(6, 0, 2), median=20):
    """On even pixels, so that ties are common, and with a repeated box, whose every IoU ties."""
    boxes = [random_boxes(rng, count, 64, 64, median, whole=True) for count in counts]
    boxes = [each[(each[:, 2:] > each[:, :2]).all(axis=1)] for each in boxes]
    return [np.concatenate([each, each[:1]]) for each in boxes]


RULES = [
    *(("torchvision-retinanet", ab.MaxIoU(rescue=rescue, rescue_min_iou=0.1)) for rescue in RESCUES),
    ("torchvision-retinanet", ab.MaxIoU(negative=0, ignore_relative_to="region")),
    ("torchvision-retinanet", ab.ATSS(top_k=4, border=8)),
    *((name, None) for name in ("faster-rcnn", "keras-retinanet", "mmdet-atss", "mmdet-retinanet", "tf-ssd-mobilenet")),
    *((name, None) for name in ("yolov2", "yolov4", "yolov5")),
    ("yolov5", ab.ShapeRatio(neighbours=False)),
]


@pytest.mark.parametrize(("name", "rule"), RULES, ids=str)
def test_assignment_equals_the_cpus(name, rule, gpu, rng):
    grid, boxes = ab.preset(name).grid(**SIZE), some_boxes(rng, (5, 0))
    ignore, sizes = [[[0, 0, 40, 50]], [[30, 30, 64, 64], [1, 1, 5, 5]]], [(64, 64), (50, 60)]
    wanted = ab.assign(grid, boxes, rule, ignore=ignore, image_sizes=sizes)
    found = ab.assign(grid, list(map(gpu, boxes)), rule, ignore=list(map(gpu, ignore)), image_sizes=sizes)
    assert found.box_index.device == gpu([]).device
    assert_equal(found.box_index, wanted.box_index)
    assert_equal(torch.stack(found.pairs), wanted.pairs)


def test_plain_anchors_and_more_boxes_than_one_chunk(gpu, rng):
    anchors, boxes = random_boxes(rng, 300, 900, 900, whole=True), random_boxes(rng, 140, 900, 900, whole=True)
    assert_equal(ab.assign(gpu(anchors), gpu(boxes)).box_index, ab.assign(anchors, boxes).box_index)


@pytest.mark.parametrize("rescue", ["torchvision", "mmdet", "ssd", None])
def test_boxes_that_are_skipped_for_their_area_never_mattered(rescue, gpu, rng):
    """A rescued anchor goes to its best box, though that IoU be under every threshold and under the box's own best."""
    size, count = (1344, 1500) if torch.cuda.is_available() else (96, 40)
    grid, rule = RETINANET.spec.grid(width=size, height=size), ab.MaxIoU(rescue=rescue)
    boxes = [random_boxes(rng, count, size, size, median, whole=True) for median in (8, 30)]
    assert_equal(ab.assign(grid, list(map(gpu, boxes)), rule).box_index, ab.assign(grid, boxes, rule).box_index)


def test_the_iou_table_is_equal_bit_for_bit(gpu, rng):
    a, b = random_boxes(rng, 37, whole=True), random_boxes(rng, 150)
    assert_equal(ab.iou(gpu(a), gpu(b)), ab.iou(a, b))
    assert ab.iou(gpu(a), gpu(b[:0])).shape == (37, 0)


@pytest.mark.parametrize("overlap", [ab.giou, ab.diou, ab.ciou])
def test_the_other_overlaps_equal_the_cpus(overlap, gpu, rng):
    a, b = np.float32([*random_boxes(rng, 20), [5, 5, 5, 5]]), np.float32([*random_boxes(rng, 130), [5, 5, 9, 5]])
    assert_close(overlap(gpu(a), gpu(b)), overlap(a, b), atol=1e-6)


@pytest.mark.parametrize("differentiable", [False, True])
def test_offsets_equal_the_cpus(differentiable, gpu, rng):
    code = ab.DeltaCode(weights=(10, 8, 5, 4), means=(0.1, 0.2, 0.3, 0.4), max_shift=9, min_log_size=-0.5)
    offsets = np.float32(rng.normal(0, 8, (2, len(RETINANET), 4)))
    boxes = ab.decode(RETINANET, offsets, code=code)
    for anchors in (RETINANET, gpu(RETINANET.xyxy)):
        found = ab.decode(anchors, gpu(offsets, requires_grad=differentiable), code=code)
        assert found.requires_grad == differentiable
        assert_close(found, boxes, atol=1e-2)
        assert_close(ab.encode(anchors, gpu(boxes[1]), code=code), ab.encode(RETINANET, boxes[1], code=code), atol=1e-4)
    with pytest.raises(ab.AnchorboxError, match=r"anchors\[1\] .* has no area"):
        ab.decode(gpu([[0.0, 0, 1, 1], [0, 0, 0, 1]]), gpu(offsets[0, :2], requires_grad=differentiable))
    offsets[1, 500, 3] = np.inf
    with pytest.raises(ab.AnchorboxError, match=r"offsets\[1, 500, 3\] = inf"):
        ab.decode(RETINANET, gpu(offsets, requires_grad=differentiable))


LOSSES = [
    ("torchvision-retinanet", {}),
    ("torchvision-retinanet", {"class_loss": "quality-focal", "box_loss": "giou", "normalize": "batch"}),
    ("torchvision-retinanet", {"class_loss": "quality-focal", "box_loss": "ciou", "focal_gamma": 0.5}),
    ("torchvision-retinanet", {"box_loss": "iou", "class_loss": "cross-entropy", "normalize": "sampled"}),
    ("torchvision-retinanet", {"rule": ab.ShapeRatio(), "class_loss": "quality-focal"}),
    ("mmdet-atss", {"box_loss": "diou"}),
    *((name, {}) for name in ("efficientdet", "keras-retinanet", "torchvision-ssdlite", "tf-ssd-mobilenet")),
    *((name, {}) for name in ("yolov2", "yolov5")),
]


def loss_inputs(grid, rng):
    boxes = some_boxes(rng, (4, 0))
    outputs = {"class_logits": rng.normal(-1, 3, (2, len(grid), 5)), "offsets": rng.normal(0, 0.5, (2, len(grid), 4))}
    if grid.spec.head.objectness:
        outputs["objectness"] = rng.normal(-1, 2, (2, len(grid)))
    return (
        {name: np.float32(each) for name, each in outputs.items()},
        boxes,
        [rng.integers(0, 4, len(each)) for each in boxes],
    )


def loss_and_gradients(make, grid, outputs, boxes, labels, scale=1, dtype=torch.float32, **options):
    outputs = {name: make(each).to(dtype).requires_grad_() for name, each in outputs.items()}
    terms = ab.detection_loss(grid, boxes=list(map(make, boxes)), labels=list(map(make, labels)), **outputs, **options)
    (scale * sum(terms.values())).backward()
    return [torch.stack(list(terms.values())), *(each.grad.float() for each in outputs.values())]


@pytest.mark.parametrize(("name", "options"), LOSSES, ids=str)
def test_the_loss_and_its_gradients_equal_the_cpus(name, options, gpu, rng):
    grid = ab.preset(name).grid(**SIZE)
    inputs = loss_inputs(grid, rng)
    with on_cpu_kernels():
        wanted = loss_and_gradients(torch.tensor, grid, *inputs, **options)
    for found, expected in zip(loss_and_gradients(gpu, grid, *inputs, **options), wanted, strict=True):
        assert_close(found, expected, atol=1e-6, rtol=2e-4)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float16, 2e-3), (torch.bfloat16, 1.6e-2)])
def test_scaled_half_precision_gradients_equal_the_cpus(dtype, rtol, gpu, rng):
    inputs = loss_inputs(RETINANET, rng)
    with on_cpu_kernels():
        wanted = loss_and_gradients(torch.tensor, RETINANET, *inputs, 4096, dtype)
    for found, expected in zip(loss_and_gradients(gpu, RETINANET, *inputs, 4096, dtype), wanted, strict=True):
        assert_close(found, expected, atol=1e-6, rtol=rtol)


def test_labels_on_the_host_serve_outputs_on_the_gpu(gpu, rng):
    outputs, boxes, labels = loss_inputs(RETINANET, rng)
    wanted = ab.detection_loss(RETINANET, boxes=boxes, labels=labels, **outputs)
    found = ab.detection_loss(RETINANET, *map(gpu, outputs.values()), boxes, labels)
    assert_close(torch.stack(list(found.values())), list(wanted.values()))


def test_balanced_sampling_keeps_its_quota(gpu, rng):
    assignment = ab.assign(RETINANET, list(map(gpu, some_boxes(rng, median=40))))
    index = ab.sample_balanced(assignment, count=32, positive_fraction=0.25).box_index
    assert (index != ab.IGNORED).sum(1).tolist() == [32] * 3
    assert_equal((index >= 0).sum(1), (assignment.box_index >= 0).sum(1).clip(max=8))
    assert ((index == ab.IGNORED) | (index == assignment.box_index)).all()


class NoWaiting(TorchFunctionMode):
    """Refuses each call that reads a value, uploads one, or has a shape that depends on one."""

    WAITS = frozenset(
        {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "bincount", "masked_select", "repeat_interleave"}
        | {"__bool__", "__int__", "__float__", "__index__", "__array__", "tensor", "asarray"}
    )

    def __init__(self, in_kernel):
        super().__init__()
        self.in_kernel = in_kernel

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if not self.in_kernel:
            assert name not in self.WAITS
            assert not any(isinstance(each, np.ndarray) for each in args)
            if name in ("__getitem__", "__setitem__"):
                for index in args[1] if isinstance(args[1], tuple) else [args[1]]:
                    assert not isinstance(index, list | np.ndarray)
                    assert getattr(index, "dtype", None) != torch.bool
        return function(*args, **(kwargs or {}))


STEPS = [LOSSES[0], *LOSSES[4:9], LOSSES[-1], ("torchvision-faster-rcnn", {})]


def training_step(name, options, gpu, rng):
    grid = ab.preset(name).grid(width=32, height=32)
    outputs, boxes, labels = loss_inputs(grid, rng)
    outputs = {name: gpu(each, requires_grad=True) for name, each in outputs.items()}
    given = {"boxes": list(map(gpu, boxes)), "labels": list(map(gpu, labels)), "ignore": [gpu([[0.0, 0, 9, 9]])] * 2}

    def step():
        total = sum(ab.detection_loss(grid, **outputs, **given, **options).values())
        return total.detach(), torch.autograd.grad(total, outputs["offsets"])[0]

    return step


@pytest.mark.parametrize(("name", "options"), STEPS, ids=str)
def test_assignment_and_loss_never_wait_for_the_device(name, options, gpu, rng, recorded):
    step = training_step(name, options, gpu, rng)
    step()  # The first call uploads the anchors.
    with NoWaiting(recorded):
        total, _ = step()
    assert 0 < total < np.inf


@pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA graphs need a GPU")
@pytest.mark.parametrize(("name", "options"), STEPS[:-1], ids=str)
def test_assignment_and_loss_can_be_captured_in_a_cuda_graph(name, options, gpu, rng):
    step, graph, stream = training_step(name, options, gpu, rng), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        wanted = step()
    with torch.cuda.graph(graph, stream=stream):
        found = step()
    graph.replay()
    for each, expected in zip(found, wanted, strict=True):
        assert_close(each, expected)


@pytest.mark.parametrize("name", ["torchvision-retinanet", "mmdet-atss", "yolov5"])
@pytest.mark.parametrize("bad", [[9, 9, 3, 20], [0, np.nan, 3, 20]])
def test_a_bad_box_is_reported_later_and_once(name, bad, gpu):
    grid, fine = ab.preset(name).grid(width=32, height=32), gpu([[-20.0, -20, 36, 36]])
    assignment = ab.assign(grid, [fine, gpu([[0.0, 0, 20, 20], bad])])
    assert assignment.box_index.max() < 1
    with pytest.raises(ab.AnchorboxError, match=r"earlier call .* boxes\[1\]\[1\]"):
        ab.assign(grid, fine)
    assert len(ab.assign(grid, fine).pairs.anchor) > 0


def test_a_bad_label_is_reported_by_check_gpu(gpu):
    outputs = (gpu(np.zeros((1, len(RETINANET), fields), np.float32)) for fields in (3, 4))
    ab.detection_loss(RETINANET, *outputs, [gpu([[0.0, 0, 30, 30]])], [gpu([3])])
    with pytest.raises(ab.AnchorboxError, match=r"labels\[0\]\[0\] was not a class"):
        ab.check_gpu()


@pytest.mark.parametrize(("count", "median", "most"), [(1, 30, None), (300, 60, None), (1300, 40, None), (1300, 8, 40)])
def test_nms_equals_the_cpus(count, median, most, gpu, rng, monkeypatch):
    if not torch.cuda.is_available():  # Small, so that there are several tiles and chunks, and a real sort.
        monkeypatch.setattr("anchorbox.kernels.gpu.nms._TILE", 128)
        monkeypatch.setattr("anchorbox.kernels.gpu.nms._CHUNK", 384)
        monkeypatch.setattr("anchorbox.kernels.gpu.line_up._MOST_COUNTED", 1000)
    elif count > 1:
        count *= 20
    boxes, scores = random_boxes(rng, count, 100, 100, median, whole=True), np.float32(rng.integers(0, 50, count))
    labels = rng.integers(-1, 2, count) if median == 60 else None
    found = ab.nms(gpu(boxes), gpu(scores), 0.3, None if labels is None else gpu(labels), max_detections=most)
    assert_equal(found, ab.nms(boxes, scores, 0.3, labels, max_detections=most))


def test_nms_follows_a_chain_in_which_each_box_frees_the_next(gpu):
    boxes = np.float32([[3 * step, 0, 3 * step + 10, 10] for step in range(41)])
    assert ab.nms(gpu(boxes), gpu(-np.arange(41.0))).tolist() == list(range(0, 41, 2))
    with pytest.raises(ab.AnchorboxError, match=r"scores\[40\] = nan"):
        ab.nms(gpu(boxes), gpu([0.0] * 40 + [np.nan]))


HEADS = [
    ("torchvision-retinanet", {"top_k": 20}),
    ("torchvision-retinanet", {"top_k": 3, "score_threshold": 0, "min_size": 20, "nms_per_level": True}),
    ("torchvision-retinanet", {"score_threshold": 1}),
    ("torchvision-ssdlite", {"top_k": 5}),
    ("efficientdet", {"score_threshold": 0.7}),
    ("retinaface", {"score_threshold": 0.8}),
    ("yolov5", {}),
    ("yolov2", {"score_threshold": 0.05}),
]


@pytest.mark.parametrize(("name", "settings"), HEADS, ids=str)
def test_detections_equal_the_cpus(name, settings, gpu, rng, monkeypatch):
    monkeypatch.setattr("anchorbox.postprocessing.on_gpu._BUFFER", 16)  # So that it overflows.
    grid = ab.preset(name).grid(**SIZE)
    outputs = loss_inputs(grid, rng)[0]
    outputs["class_logits"] = outputs["class_logits"].round() - 1  # Whole numbers tie.
    if name == "retinaface":
        outputs["landmarks"] = outputs["offsets"] + 1
    settings = settings | {"image_sizes": [(64, 64), (40, 50)]}
    wanted = ab.postprocess(grid, **outputs, **settings)
    found = ab.postprocess(grid, **{name: gpu(each) for name, each in outputs.items()}, **settings)
    assert (sum(map(len, wanted)) > 0) == (settings.get("score_threshold") != 1)
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.xyxy.device == gpu([]).device
        for column in ("anchor_index", "labels", *["scores"] * (name != "efficientdet")):  # Soft NMS rescores.
            assert_equal(getattr(ours, column), getattr(theirs, column))
        assert_close(ours.xyxy, theirs.xyxy)
        if name == "retinaface":
            assert_close(ours.landmarks, theirs.landmarks)


def test_packed_half_precision_maps_of_each_level_are_read_in_place(gpu, rng):
    grid = ab.preset("yolov3").grid(**SIZE)
    maps = [np.float16(rng.normal(-1, 2, (2, 3 * 7, level.rows, level.columns))) for level in grid.levels]
    for ours, theirs in zip(ab.postprocess(grid, list(map(gpu, maps))), ab.postprocess(grid, maps), strict=True):
        assert_equal(ours.anchor_index, theirs.anchor_index)
        assert_close(ours.xyxy, theirs.xyxy, atol=1e-3)


def test_a_nan_offset_of_a_candidate_is_named(gpu):
    logits, offsets = (np.full((2, len(RETINANET), fields), -9, np.float32) for fields in (3, 4))
    offsets[:, [0, 700], 0], logits[1, [5, 700], 2] = np.nan, 3
    with pytest.raises(ab.AnchorboxError, match="offset of anchor 700 in image 1 is NaN"):
        ab.postprocess(RETINANET, gpu(logits), gpu(offsets))


def test_a_nan_score_is_named(gpu):
    logits, offsets = (np.full((2, len(RETINANET), fields), -9, np.float32) for fields in (3, 4))
    logits[1, 700, 2] = np.nan
    with pytest.raises(ab.AnchorboxError, match="anchor 700 in image 1 is NaN"):
        ab.postprocess(RETINANET, gpu(logits), gpu(offsets))


@pytest.mark.skipif(torch.cuda.is_available(), reason="On a GPU the tests above have compiled them")
def test_every_launch_above_compiles_for_a_gpu():
    """The interpreter takes much that the compiler refuses."""
    if not LAUNCHES:
        pytest.skip("It needs the other tests of this file to have run")
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_for_gpu.py")],
        input=json.dumps(list(LAUNCHES.values())),
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, f"{len(LAUNCHES)}\n"), result.stderr[-3000:]
