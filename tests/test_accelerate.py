"""An accelerated model against its untouched twin."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign

import anchorbox as ab
from anchorbox.integrations.torchvision import accelerate, restore
from tests.oracles import assert_close, assert_equal, random_boxes

SMALL = {"min_size": 96, "max_size": 128}
FEW = {"rpn_post_nms_top_n_train": 60, "rpn_post_nms_top_n_test": 40, "rpn_pre_nms_top_n_train": 150}


class TwoLevels(nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 2, 2)

    def forward(self, images):
        return {"0": (fine := self.fine(images)), "1": self.coarse(fine)}


class ShiftedForEachImage(AnchorGenerator):
    def forward(self, images, maps):
        return [anchors + 1.5 * index for index, anchors in enumerate(super().forward(images, maps))]


def generator(kind=AnchorGenerator):
    return kind(((12, 20), (32, 50)), ((0.4, 1.0, 3.0),) * 2)


def retinanet(kind=AnchorGenerator, box_loss="l1"):
    model = detection.RetinaNet(TwoLevels(), 5, anchor_generator=generator(kind), topk_candidates=50, **SMALL)
    model.head.regression_head._loss_type = box_loss
    for layer in model.head.classification_head.modules():  # As they start, no score would pass the threshold.
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.2)
    return model


def rcnn(kind, **options):
    pool = MultiScaleRoIAlign(["0", "1"], 3, 2)
    parts = {"rpn_anchor_generator": generator(), "box_roi_pool": pool, "box_bg_iou_thresh": 0.3}
    return kind(TwoLevels(), 5, box_detections_per_img=20, **parts, **SMALL, **FEW, **options)


def ssd():
    backbone = TwoLevels()
    backbone.out_channels = [8, 8]
    return detection.ssd.SSD(backbone, DefaultBoxGenerator([[2], [2, 3]]), (64, 64), 5, topk_candidates=30)


def ssdlite():
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=5)
    for layer in model.modules():  # One step then sets the statistics, without which every score is the same.
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    return model


MODELS = {
    "retinanet": retinanet,
    "retinanet-giou": lambda: retinanet(box_loss="giou"),
    "retinanet-own-anchors": lambda: retinanet(ShiftedForEachImage),
    "faster-rcnn": lambda: rcnn(detection.FasterRCNN),
    "mask-rcnn": lambda: rcnn(detection.MaskRCNN, mask_roi_pool=MultiScaleRoIAlign(["0"], 2, 2)),
    "ssd": ssd,
    "ssdlite": ssdlite,
}


def twins(name):
    torch.manual_seed(0)
    return (model := MODELS[name]()), accelerate(copy.deepcopy(model))


def inputs(rng, counts=(4, 0, 2), device="cpu"):
    images, targets = [], []
    for count, (height, width) in zip(counts, [(96, 128), (96, 96), (80, 100)], strict=False):
        boxes = ab.clip(random_boxes(rng, count, width, height, 25), width=width, height=height)
        labels, masks = rng.integers(1, 5, count), rng.integers(0, 2, (count, height, width), "u1")
        images.append(torch.tensor(rng.random((3, height, width), "f"), device=device))
        named = {"boxes": boxes, "labels": labels, "masks": masks}
        targets.append({name: torch.tensor(each, device=device) for name, each in named.items()})
    return images, targets


def trained(model, images, targets):
    torch.manual_seed(1)
    losses = model.train()(images, targets)
    sum(losses.values()).backward()
    return losses, torch.cat([weight.grad.flatten() for weight in model.parameters()])


def assert_alike(plain, fast, images, targets):
    (wanted, wanted_gradient), (losses, gradient) = (trained(model, images, targets) for model in (plain, fast))
    assert list(losses) == list(wanted)
    assert_close(torch.stack(list(losses.values())), torch.stack(list(wanted.values())), atol=0, rtol=2e-5)
    assert (gradient - wanted_gradient).norm() < 1e-4 * wanted_gradient.norm()
    with torch.no_grad():
        for ours, theirs in zip(fast.eval()(images), plain.eval()(images), strict=True):
            assert len(theirs["boxes"]) > 0
            assert {name: each.dtype for name, each in ours.items()} == {n: each.dtype for n, each in theirs.items()}
            assert_close(ours["scores"], theirs["scores"], atol=1e-6)
            gaps = (ours["boxes"][:, None] - theirs["boxes"]).abs().amax(2)  # Scores that all but tie may swap.
            assert (gaps + (ours["labels"][:, None] != theirs["labels"])).amin(1).max() < 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_losses_gradients_and_detections_stay_the_same(name, rng):
    assert_alike(*twins(name), *inputs(rng))


def test_an_ssd_image_so_crowded_that_background_runs_out(rng):
    assert_alike(*twins("ssd"), *inputs(rng, (300, 1)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["retinanet", "faster-rcnn", "ssd"])
def test_they_stay_the_same_through_the_triton_kernels(name, gpu, rng):
    device = gpu([]).device
    assert_alike(*(model.to(device) for model in twins(name)), *inputs(rng, (3, 0), device))


@pytest.mark.parametrize("name", ["retinanet", "faster-rcnn", "ssd"])
def test_under_autocast_they_differ_only_by_its_rounding(name, rng):
    images, targets = inputs(rng)
    with torch.autocast("cpu", torch.bfloat16):
        wanted, found = (trained(model, images, targets)[0] for model in twins(name))
    assert_close(*(torch.stack([loss.float() for loss in each.values()]) for each in (found, wanted)), rtol=0.02)


@pytest.mark.parametrize("name", ["retinanet", "faster-rcnn", "ssd"])
def test_torchvisions_own_methods_are_not_run_until_it_is_restored(name, rng, monkeypatch):
    (plain, fast), (images, _) = twins(name), inputs(rng)
    assert list(fast.state_dict()) == list(plain.state_dict())
    monkeypatch.setattr("torchvision.ops.boxes.batched_nms", None)
    for model in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), accelerate(fast)):
        assert len(model.eval()(images)) == 3
    for model in (plain, restore(fast)):
        with pytest.raises(TypeError, match="not callable"):
            model.eval()(images)


def test_a_copy_follows_its_own_thresholds(rng):
    fast, (images, _) = twins("retinanet")[1].eval(), inputs(rng)
    other = copy.deepcopy(fast)
    other.detections_per_img = 3
    assert len(other(images)[0]["boxes"]) == 3 < len(fast(images)[0]["boxes"])


def test_it_trains_inside_distributed_data_parallel(rng, tmp_path):
    (plain, fast), batch = twins("retinanet"), inputs(rng)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'meeting'}", world_size=1, rank=0)
    try:
        gradient = trained(nn.parallel.DistributedDataParallel(fast), *batch)[1]
    finally:
        torch.distributed.destroy_process_group()
    assert_close(gradient, trained(plain, *batch)[1], rtol=1e-3)


def test_an_unknown_model_is_refused_and_left_whole():
    class OwnMatcher(detection._utils.Matcher):
        pass

    class OwnLoss(detection.retinanet.RetinaNetClassificationHead):
        def compute_loss(self, *arguments):
            return 2 * super().compute_loss(*arguments)

    late, lossy = MODELS["faster-rcnn"](), retinanet()
    late.roi_heads.proposal_matcher, lossy.head.classification_head = OwnMatcher(0.5, 0.5), OwnLoss(8, 6, 5)
    for model, cause in [(late, "proposal_matcher"), (lossy, "compute_loss"), (nn.Linear(1, 1), "not this Linear")]:
        before = [set(vars(module)) for module in model.modules()]
        with pytest.raises(ab.AnchorboxError, match=cause):
            accelerate(model)
        assert [set(vars(module)) for module in model.modules()] == before


def test_an_overflow_gives_a_loss_that_a_gradient_scaler_can_skip(rng):
    fast = twins("retinanet")[1]
    nn.init.constant_(fast.head.classification_head.cls_logits.bias, torch.nan)
    assert_equal(trained(fast, *inputs(rng))[0]["classification"].isnan(), True)
