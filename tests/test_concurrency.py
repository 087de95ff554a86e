"""The kernels, and the thread pool that large inputs use, in forked workers and from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import anchorbox as ab
from anchorbox.kernels.cpu import threads
from tests.oracles import random_boxes

GRID = ab.preset("torchvision-retinanet").grid(width=320, height=256)


@pytest.fixture(autouse=True)
def pool_in_use(monkeypatch):
    """Even on one core, and in a worker, where torch has one thread."""
    monkeypatch.setattr(threads, "thread_count", lambda: 3)


def every_kernel(seed):
    rng = np.random.default_rng(seed)
    boxes, many = random_boxes(rng, 9), random_boxes(rng, 1600)
    logits, offsets = (rng.standard_normal((1, len(GRID), fields), np.float32) for fields in (80, 4))
    return [
        int(ab.assign(GRID, boxes).box_index.sum()),
        float(ab.iou(many, many).sum()),
        ab.nms(many, many[:, 0]).tolist(),
        float(ab.detection_loss(GRID, logits, offsets, [boxes], [np.arange(9)])["class"]),
        ab.postprocess(GRID, logits - 6.5, offsets)[0].anchor_index.tolist(),
    ]


def test_several_threads_get_what_one_does_and_torchs_thread_count_stays():
    before, wanted = torch.get_num_threads(), list(map(every_kernel, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(every_kernel, [*range(4)] * 2)) == wanted * 2
    assert torch.get_num_threads() == before


def meet(_):
    """Returns only if the pool's threads really run beside the caller."""
    barrier = threading.Barrier(3, timeout=20)
    return sorted(threads.in_parallel(lambda _: barrier.wait(), range(3)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_dataloader_workers_get_what_the_parent_does():
    def work(seed):
        return every_kernel(seed), meet(seed)

    wanted = list(map(work, range(2)))
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    assert list(torch.utils.data.DataLoader(range(2), collate_fn=work, **options)) == wanted


def test_an_error_in_any_piece_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda piece: 1 / piece, [3, 2, 1, 0, 5])
