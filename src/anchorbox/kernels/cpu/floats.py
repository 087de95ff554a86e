"""What Numba lacks: 16-bit floats, and an exp and logs that vectorise."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from anchorbox.kernels.cpu.iou import Scalar
from anchorbox.kernels.cpu.jit import helper

F = np.float32
MOST_LOG = F(88)
_ROOT_HALF_BITS = F(math.sqrt(0.5)).view(np.int32)
_LOG2_E, _LN2_HIGH, _LN2_LOW = F(math.log2(math.e)), F(0.693359375), F(math.log(2) - 0.693359375)
_EXP_SERIES = tuple(F(1 / math.factorial(power)) for power in range(7))
_ATANH_SERIES = tuple(F(2 / power) for power in range(1, 14, 2))


@intrinsic  # type: ignore[untyped-decorator]
def _from_half(_: Any, bits: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), lower


@intrinsic  # type: ignore[untyped-decorator]
def _to_half(_: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), lower


@helper
def loaded(stored: Any) -> Scalar:
    """float16 comes as its bits in a uint16, and bfloat16 in an int16. Wider floats are left as they are."""
    if isinstance(stored, np.uint16):
        return _from_half(stored)
    elif isinstance(stored, np.int16):  # noqa: RET505  (Numba prunes only whole branches.)
        return np.int32(np.int32(stored) << 16).view(F)
    else:
        return stored


@helper
def stored_like(value: Scalar, sample: Any) -> Any:
    """Undoes `loaded`, rounding to the nearest and on a tie to the even."""
    if isinstance(sample, np.uint16):
        return _to_half(value)
    elif isinstance(sample, np.int16):  # noqa: RET505
        bits = F(value).view(np.int32)
        return np.int16((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16) if value == value else np.int16(0x7FC0)
    else:
        return value


@helper
def _series(terms: Any, x: Scalar) -> Scalar:
    return terms[0] + x * (terms[1] + x * (terms[2] + x * (terms[3] + x * (terms[4] + x * (terms[5] + x * terms[6])))))


@helper
def quick_exp(x: Scalar) -> Scalar:
    """For x < MOST_LOG, to 2 parts in 10^7. It stops falling at e^-80, before slow subnormal numbers begin."""
    if isinstance(x, np.float32):
        x = max(x, F(-80))
        twos = np.floor(x * _LOG2_E + F(0.5))
        rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
        return _series(_EXP_SERIES, rest) * np.int32(F(twos + F(2**23 + 127)).view(np.int32) << 23).view(F)
    else:  # noqa: RET505
        return math.exp(x)


@helper
def log1p_below_one(x: Scalar) -> Scalar:
    """For -0.5 <= x <= 1, as 2 atanh(x / (2 + x))."""
    if isinstance(x, np.float32):
        ratio = x / (F(2) + x)
        return ratio * _series(_ATANH_SERIES, ratio * ratio)
    else:  # noqa: RET505
        return math.log1p(x)


@helper
def quick_log(x: Scalar) -> Scalar:
    """For a normal x > 0, as a power of 2 times a number near 1."""
    if isinstance(x, np.float32):
        bits = F(x).view(np.int32)
        twos = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
        return F(twos) * _LN2_HIGH + (
            F(twos) * _LN2_LOW + log1p_below_one(np.int32(bits - (twos << 23)).view(F) - F(1))
        )
    else:  # noqa: RET505
        return math.log(x)
