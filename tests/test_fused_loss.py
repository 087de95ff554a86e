"""The CPU's fused class loss, against torchvision's formula in float64."""

import tracemalloc

import pytest
import torch
from torch.profiler import profile
from torchvision.ops import sigmoid_focal_loss

import anchorbox as ab
from tests.oracles import assert_close

GRID = ab.preset("torchvision-retinanet").grid(width=160, height=128)
BOXES, LABELS = [[[10, 10, 90, 70], [60, 50, 100, 120]]], [[1, 3]]


def class_loss(logits, **options):
    return ab.detection_loss(GRID, logits, torch.zeros(1, len(GRID), 4), BOXES, LABELS, **options)["class"]


def exact(logits, gamma=2):
    """The loss and its gradient."""
    logits, index = logits.detach().double().requires_grad_(), torch.tensor(ab.assign(GRID, BOXES).box_index)
    targets = (torch.tensor([*LABELS[0], -1, -1])[index][..., None] == torch.arange(logits.shape[2])).double()
    loss = sigmoid_focal_loss(logits, targets, gamma=gamma)[index != ab.IGNORED].sum() / (index >= 0).sum()
    return loss, torch.autograd.grad(loss, logits)[0]


@pytest.mark.parametrize("gamma", [0, 1.5, 2])
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 2e-5), (torch.float64, 1e-6)])
def test_every_gradient_is_right_however_small(gamma, dtype, rtol, rng):
    logits = torch.tensor(rng.uniform(-18, 12, (1, len(GRID), 7)), dtype=dtype, requires_grad=True)
    (loss := class_loss(logits, focal_gamma=gamma)).backward()
    assert loss.dtype == dtype
    for found, wanted in zip((loss, logits.grad), exact(logits, gamma), strict=True):
        assert_close(found, wanted, atol=0, rtol=rtol)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_a_scaled_gradient_is_rounded_only_after_it_is_scaled(dtype, rtol, rng):
    logits = torch.tensor(rng.normal(-6.5, 1, (1, len(GRID), 7))).to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        loss = class_loss(logits)
    torch.amp.GradScaler("cpu", init_scale=2.0**16).scale(loss).backward()
    wanted, gradient = exact(logits)
    assert (gradient.half() == 0).float().mean() > 0.5  # Unscaled, most of it would be lost.
    assert_close(loss, wanted, atol=0)
    assert_close(logits.grad.float(), gradient * 2**16, atol=6e-8, rtol=rtol)


def test_a_graph_can_be_walked_twice_and_logits_may_be_a_slice(rng):
    packed = torch.tensor(rng.normal(0, 2, (1, 9, len(GRID))), dtype=torch.float32, requires_grad=True)
    loss = class_loss(logits := packed.mT[..., 2:])
    first, second = (torch.autograd.grad(factor * loss, logits, retain_graph=True)[0] for factor in (1, 3))
    assert_close(first, exact(logits)[1], atol=1e-9, rtol=1e-4)
    assert_close(second, 3 * first, atol=0)


def test_extreme_logits_stay_finite():
    logits = torch.tensor([-1e30, -200, 200, 1e4]).repeat(1, len(GRID), 1).requires_grad_()
    logits.data[..., 1] = 50
    (loss := class_loss(logits)).backward()
    assert_close(loss, exact(logits)[0])
    assert_close(logits.grad, exact(logits)[1], atol=1e-7)


def test_nothing_but_the_gradient_is_as_large_as_the_logits(rng):
    logits = torch.tensor(rng.normal(-6, 1, (1, len(GRID), 400)), dtype=torch.bfloat16, requires_grad=True)
    class_loss(logits.detach().requires_grad_()).backward()
    with profile(profile_memory=True) as calls:
        tracemalloc.start()  # It sees NumPy and Numba, and the profiler torch.
        (2 * class_loss(logits)).backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak + sum(max(event.self_cpu_memory_usage, 0) for event in calls.events()) < 1.3 * logits.nbytes
    assert logits.grad.float().sum().isfinite()
