"""The maths of each loss, element by element. Nothing here checks its input."""

from anchorbox.arrays import Array, namespace, sigmoid, softplus


def binary_cross_entropy(logits: Array, targets: Array) -> Array:
    return softplus(logits) - logits * targets


def _power(base: Array, exponent: float) -> Array:
    # Below an exponent of 1 the slope at 0 is infinite, and a saturated sigmoid does reach 0.
    return (base.clip(1e-12, None) if exponent < 1 else base) ** exponent


def focal(logits: Array, targets: Array, alpha: float | None, gamma: float) -> Array:
    probability = sigmoid(logits)
    miss = probability * (1 - targets) + (1 - probability) * targets
    loss = binary_cross_entropy(logits, targets) * _power(miss, gamma)
    return loss if alpha is None else loss * (alpha * targets + (1 - alpha) * (1 - targets))


def quality_focal(logits: Array, targets: Array, gamma: float) -> Array:
    return binary_cross_entropy(logits, targets) * _power(abs(targets - sigmoid(logits)), gamma)


def smooth_l1(offsets: Array, targets: Array, beta: float) -> Array:
    distance = abs(offsets - targets)
    if beta == 0:
        return distance
    return namespace(offsets).where(distance < beta, 0.5 * distance**2 / beta, distance - 0.5 * beta)
