import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision import ops
from torchvision.models import detection

import anchorbox as ab
from tests.oracles import assert_close, random_boxes

GRID = ab.preset("torchvision-retinanet").grid(width=160, height=128)
TRAINABLE = [name for name in ab.preset_names() if ab.preset(name).rule]


def batch(rng, grid, counts=(5, 0, 2), classes=4):
    def output(*shape):
        return torch.tensor(rng.normal(0, 1, (len(counts), len(grid), *shape)), dtype=torch.float32, requires_grad=True)

    boxes = [
        ab.clip(random_boxes(rng, count, grid.width, grid.height), width=grid.width, height=grid.height)
        for count in counts
    ]
    labels = [torch.tensor(rng.integers(0, classes - 1, count)) for count in counts]
    return output(classes), output(4), list(map(torch.tensor, boxes)), labels, output()


def assert_same_with_gradients(ours, theirs, inputs):
    assert_close(ours, theirs, atol=0, rtol=2e-5)
    for mine, other in zip(
        *(torch.autograd.grad(each, inputs, retain_graph=True) for each in (ours, theirs)), strict=True
    ):
        assert_close(mine, other, atol=1e-6, rtol=1e-3)


def test_each_loss_alone_equals_torch(array, rng):
    logits, soft = torch.tensor(rng.normal(0, 8, (50, 6)), dtype=torch.float32), torch.rand(50, 6)
    hard, labels = (soft > 0.7).float(), torch.tensor(rng.integers(0, 6, 50))
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, soft, reduction="none")
    for ours, theirs in [
        (ab.focal_loss(array(logits), array(hard), reduction="none"), ops.sigmoid_focal_loss(logits, hard)),
        (
            ab.focal_loss(array(logits), array(hard), alpha=None, gamma=1.5),
            ops.sigmoid_focal_loss(logits, hard, -1, 1.5).mean(),
        ),
        (ab.objectness_loss(array(logits), array(soft), reduction="sum"), cross_entropy.sum()),
        (ab.quality_focal_loss(array(logits), array(soft)), (cross_entropy * (soft - logits.sigmoid()) ** 2).mean()),
        (ab.cross_entropy_loss(array(logits), labels), functional.cross_entropy(logits, labels)),
        (ab.l1_loss(array(logits), array(soft)), functional.l1_loss(logits, soft)),
        (ab.smooth_l1_loss(array(logits), array(soft), beta=2), functional.smooth_l1_loss(logits, soft, beta=2)),
    ]:
        assert_close(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "theirs"),
    [("giou", ops.generalized_box_iou_loss), ("diou", ops.distance_box_iou_loss), ("ciou", ops.complete_box_iou_loss)],
)
def test_iou_losses_equal_torchvision(kind, theirs, rng):
    boxes, targets = (torch.tensor(random_boxes(rng, 80, 60, 60), requires_grad=True) for _ in range(2))
    assert_same_with_gradients(ab.iou_loss(boxes, targets, kind=kind), theirs(boxes, targets, "mean"), [boxes])


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_p18_a_perfect_box_has_no_loss_and_finite_gradients(kind, dtype):
    box = torch.tensor([[2, 3, 9, 20]], dtype=dtype, requires_grad=True)
    loss = ab.iou_loss(box, box.detach(), kind=kind)
    loss.backward()
    assert abs(loss.item()) < 1e-6
    assert box.grad.isfinite().all()


@pytest.mark.parametrize("box_loss", ["l1", "smooth-l1", "giou"])
def test_detection_loss_equals_torchvisions_retinanet(box_loss, rng):
    logits, offsets, boxes, labels, _ = batch(rng, GRID)
    backbone = torch.nn.Identity()
    backbone.out_channels = 4
    model = detection.RetinaNet(backbone, 4)
    model.head.regression_head._loss_type = box_loss.replace("-", "_")
    targets = [{"boxes": each, "labels": classes} for each, classes in zip(boxes, labels, strict=True)]
    theirs = model.compute_loss(
        targets, {"cls_logits": logits, "bbox_regression": offsets}, [torch.tensor(GRID.xyxy)] * 3
    )
    ours = ab.detection_loss(GRID, logits, offsets, boxes, labels, box_loss=box_loss)
    assert list(ours) == ["class", "box"]
    assert_same_with_gradients(ours["class"], theirs["classification"], [logits])
    assert_same_with_gradients(ours["box"], theirs["bbox_regression"], [offsets])


def test_detection_loss_equals_torchvisions_ssd(rng):
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    grid = ab.preset("torchvision-ssdlite").grid(width=320, height=320)
    logits, offsets, boxes, labels, _ = batch(rng, grid, (5, 2))
    anchors = torch.tensor(grid.xyxy)
    targets = [{"boxes": each, "labels": classes + 1} for each, classes in zip(boxes, labels, strict=True)]
    matches = [model.proposal_matcher(ops.box_iou(each, anchors)) for each in boxes]
    theirs = model.compute_loss(targets, {"cls_logits": logits, "bbox_regression": offsets}, [anchors] * 2, matches)
    ours = ab.detection_loss(grid, logits, offsets, boxes, labels)
    assert_same_with_gradients(ours["class"], theirs["classification"], [logits])
    assert_same_with_gradients(ours["box"], theirs["bbox_regression"], [offsets])


def test_with_objectness_only_positives_learn_a_class(rng):
    logits, offsets, boxes, labels, objectness = batch(rng, GRID, (6,))
    index = ab.assign(GRID, boxes[0]).box_index
    positive, counted = index >= 0, index != ab.IGNORED
    terms = ab.detection_loss(GRID, logits, offsets, boxes, labels, objectness=objectness, class_loss="cross-entropy")

    def expected(predictions, targets):
        return (
            functional.binary_cross_entropy_with_logits(predictions, targets.float(), reduction="sum") / positive.sum()
        )

    assert_same_with_gradients(terms["objectness"], expected(objectness[0, counted], positive[counted]), [objectness])
    assert_same_with_gradients(
        terms["class"], expected(logits[0, positive], functional.one_hot(labels[0][index[positive]], 4)), [logits]
    )


def test_quality_focal_trains_towards_the_iou_of_the_predicted_box(rng):
    logits, offsets, boxes, labels, _ = batch(rng, GRID, (6,))
    assignment = ab.assign(GRID, boxes[0], ab.MaxIoU(negative=0.5))
    _, anchors, rows = assignment.pairs
    targets = torch.zeros_like(logits)
    targets[0, anchors, labels[0][rows]] = (
        ops.box_iou(ab.decode(GRID, offsets)[0, anchors], boxes[0][rows]).diag().detach()
    )
    ours = ab.detection_loss(GRID, logits, offsets, boxes, labels, negative=0.5, class_loss="quality-focal")["class"]
    assert_same_with_gradients(ours, ab.quality_focal_loss(logits, targets, reduction="sum") / len(rows), [logits])


@pytest.mark.parametrize("name", TRAINABLE)
def test_every_preset_trains_the_same_in_numpy_and_p20_without_objects(name, rng):
    grid = ab.preset(name).grid(width=300, height=300)
    for counts in ((4, 2), (0, 0)):
        logits, offsets, boxes, labels, objectness = batch(rng, grid, counts)
        objectness = objectness if grid.spec.head.objectness else None
        terms = ab.detection_loss(grid, logits, offsets, boxes, labels, objectness=objectness, seed=0)
        sum(terms.values()).backward()
        assert 0 < terms.get("objectness", terms["class"]) < np.inf
        assert (terms["box"] > 0) == bool(sum(counts))
        assert logits.grad.isfinite().all()
        assert offsets.grad.isfinite().all()
        host = [None if each is None else each.detach().numpy() for each in (logits, offsets, objectness)]
        in_numpy = ab.detection_loss(grid, *host[:2], boxes, labels, objectness=host[2], seed=0)
        assert_close(list(in_numpy.values()), torch.stack(list(terms.values())), rtol=1e-4)


def test_an_ignore_region_gets_no_gradient(rng):
    logits, offsets, boxes, labels, _ = batch(rng, GRID, (0,))
    ab.detection_loss(GRID, logits, offsets, boxes, labels, ignore=[[[-999, -999, 999, 999]]])["class"].backward()
    assert not logits.grad.any()


def test_half_precision_outputs_give_a_float32_loss(rng):
    logits, offsets, boxes, labels, _ = batch(rng, GRID)
    with torch.autocast("cpu", torch.bfloat16):
        terms = ab.detection_loss(GRID, logits.bfloat16(), offsets.bfloat16(), boxes, labels)
    exact = ab.detection_loss(GRID, logits.bfloat16().float(), offsets.bfloat16().float(), boxes, labels)
    assert terms == exact


def test_bad_input_is_named(rng):
    logits, offsets, boxes, labels, _ = batch(rng, GRID, (2,))
    for arguments, options, message in [
        ((logits, offsets, boxes, [[0, 4]]), {}, r"labels\[0\]\[1\] = 4, but the logits have 4 classes"),
        ((logits[:, 1:], offsets, boxes, labels), {}, f"has {len(GRID) - 1:,} anchors, but .* has {len(GRID):,}"),
        ((logits[0], offsets, boxes, labels), {}, r"shape \(B, A, C\)"),
        ((logits * np.nan, offsets, boxes, labels), {}, r"class_logits\[0, 0, 0\] = nan"),
        ((logits, offsets, boxes * 2, labels), {}, "boxes is for 2 images"),
        ((logits, offsets, boxes, labels), {"box_los": "l1"}, "Did you mean 'box_loss'"),
    ]:
        with pytest.raises(ab.AnchorboxError, match=message):
            ab.detection_loss(GRID, *arguments, **options)
