"""Frozen settings that check themselves against their annotations, however they are made."""

import functools
import typing
from typing import Annotated, Any, Literal, Self

import msgspec

from anchorbox.errors import AnchorboxError, choices_hint

_LARGEST = 1e9  # Any finite bound shuts out inf and NaN.

type Fraction = Annotated[float, msgspec.Meta(ge=0, le=1, description="a number from 0 to 1")]
type Positive = Annotated[float, msgspec.Meta(gt=0, le=_LARGEST, description="a number above 0")]
type NonNegative = Annotated[float, msgspec.Meta(ge=0, le=_LARGEST, description="a number, 0 or more")]
type Finite = Annotated[float, msgspec.Meta(ge=-_LARGEST, le=_LARGEST, description="a finite number")]
type Count = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1, description="a whole number, 1 or more")]
type Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1, description="a whole number, 0 or more")]
type Several[T] = Annotated[tuple[T, ...], msgspec.Meta(min_length=1)]


def checked(value: Any, kind: Any, name: str) -> Any:
    """`value` as `kind` (lists and arrays become tuples), or an error that names it."""
    try:
        return msgspec.convert(_plain(value), kind)
    except msgspec.ValidationError as error:
        raise AnchorboxError(f"{name} = {value!r} is not valid. {_advice(value, kind) or f'{error}.'}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _advice(value: Any, kind: Any) -> str | None:
    """Plain words for the kinds where msgspec's own message does not say what would do."""
    kind = getattr(kind, "__value__", kind)
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return choices_hint(value, map(str, parts))
    if origin is Annotated and parts[1].description:
        return f"Pass {parts[1].description}."
    if origin is typing.Union and len(parts) == 2 and parts[1] is type(None):
        return (advice := _advice(value, parts[0])) and f"{advice} None turns it off."
    return None


@functools.cache
def _field_kinds(cls: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(cls)}


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, repr_omit_defaults=True):
    """Plain, hashable data that survives a trip through JSON."""

    def __post_init__(self) -> None:
        for name, kind in _field_kinds(type(self)).items():
            value = checked(getattr(self, name), kind, f"{type(self).__name__}.{name}")
            msgspec.structs.force_setattr(self, name, value)
        self.check()

    def check(self) -> None:
        """Refuse fields that are valid alone but not together."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        for name in changes.keys() - self.__struct_fields__:
            hint = choices_hint(name, self.__struct_fields__)
            raise AnchorboxError(f"{type(self).__name__} has no setting {name!r}. {hint}")
        return type(self)(**msgspec.structs.asdict(self) | changes) if changes else self
