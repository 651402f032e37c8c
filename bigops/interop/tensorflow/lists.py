"""Tensor lists, and version 1's TensorArrays, whose flow stands for the list."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant_value
from bigops.core.types import Shape
from bigops.interop.adapters import Rule, attribute, flag
from bigops.interop.constant_folding import entries
from bigops.interop.tensorflow.fields import dtype_of, not_negative, number, zero
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.shape.layout import Size

_MOST_APART: Final = 4096


@dataclass(frozen=True, eq=False)
class TensorList:
    """A list whose elements have one shape, in which an element never written is zeros.

    While every position written is known at import, `items` keeps the elements apart, and costs
    nothing at run time. After that it is one tensor with the elements along its first axis.
    """

    dtype: str
    length: Size
    element: Sequence[Size | None] | None = None  # The sizes, as far as they were declared.
    items: Mapping[int, Value] | Value = field(default_factory=dict)
    grows: bool = False

    @property
    def blank(self) -> bool:
        return not isinstance(self.items, Value) and not self.items

    def holding(self, tensor: Value) -> TensorList:
        return replace(self, dtype=tensor.dtype, length=fn.shape(tensor)[0], items=tensor)

    def zeros(self, count: Sequence[Size], like: Sequence[Size | None] | None) -> Value:
        """A size that is still unknown is 0, until an element is written."""
        if like is None and (like := self.element) is None:
            raise ModelError("a tensor list is read before the shape of its elements is known")
        return fn.full([*count, *(0 if size is None else size for size in like)], zero(self.dtype))

    def stacked(self, like: Sequence[Size | None] | None = None) -> Value:
        """All the elements as one tensor. They have the sizes `like` if none was written."""
        if isinstance(self.items, Value):
            return self.items
        if not self.items:
            return self.zeros([self.length], like)
        gap = self.zeros([], fn.shape(next(iter(self.items.values()))))
        return fn.stack([self.items.get(i, gap) for i in range(self.known_length or 0)])

    @property
    def known_length(self) -> int | None:
        fixed = not isinstance(self.length, Value) and self.length <= _MOST_APART
        return int(self.length) if fixed else None  # type: ignore[arg-type]


def _read_element_shape(shape: Value) -> Sequence[Size | None] | None:
    """An element_shape input, which is -1 for an unknown rank and holds -1 for an unknown size."""
    if not shape.ndim:
        return None
    return [
        fn.maximum(size, 0) if isinstance(size, Value) else None if size < 0 else size
        for size in entries(shape)
    ]


def _size(length: Value) -> Size:
    known = constant_value(length)
    return fn.cast(length, "int64") if known is None else int(known)


def _resize(old: TensorList, length: Size, like: Sequence[Size] | None = None) -> TensorList:
    new = replace(old, length=length)
    if old.blank:
        return new
    if not isinstance(old.items, Value) and (count := new.known_length) is not None:
        return replace(new, items={i: item for i, item in old.items.items() if i < count})
    extra = length - old.length
    extra = fn.maximum(extra, 0) if isinstance(extra, Value) else max(extra, 0)
    tensor = old.stacked(like)
    return old.holding(fn.concat([tensor, old.zeros([extra], fn.shape(tensor)[1:])])[:length])


def _room_for(old: TensorList, sizes: Sequence[Size]) -> Value:
    """The stacked elements, with sizes that were left at 0 made those of the first one written."""
    tensor = old.stacked(sizes)
    if tensor.ndim != len(sizes) + 1:
        raise ModelError("the elements of a tensor list must have one rank")
    for axis, (have, want) in enumerate(zip(fn.shape(tensor)[1:], sizes, strict=True), 1):
        if isinstance(have, Value) or isinstance(want, Value) or have != want:
            message = "The elements of a tensor list must have one shape."
            missing = fn.check(want - have, fn.equal(have, 0) | fn.equal(have, want), message)
            widths = [(0, missing if i == axis else 0) for i in range(tensor.ndim)]
            tensor = fn.pad(tensor, widths, zero(old.dtype))
    return fn.ensure_shape(tensor, (tensor.shape[0], *_static_shape(sizes)))


def _static_shape(sizes: Sequence[Size]) -> Shape:
    return tuple(None if isinstance(size, Value) else size for size in sizes)


def _write(old: TensorList, index: Value, items: Value, grow: bool = False) -> TensorList:
    """One element at a scalar `index`, or several at a vector of them."""
    old, known = replace(old, dtype=items.dtype), constant_value(index)  # Strings may be bytes.
    if grow or old.grows:
        if known is not None and not isinstance(old.length, Value):
            old = _resize(old, max(old.length, int(known.max(initial=-1)) + 1))
        else:
            ends = fn.concat([fn.reshape(fn.cast(index, "int64") + 1, -1), fn.stack([old.length])])
            old = _resize(old, fn.max(ends))
    if known is not None and not isinstance(old.items, Value):
        if not known.ndim and 0 <= known < (old.known_length or 0):
            return replace(old, items={**old.items, int(known): items})
        if known.ndim and known.tolist() == list(range(old.known_length or -1)) != []:
            return old.holding(items)
    tensor = _room_for(old, fn.shape(items)[index.ndim :])
    return old.holding(scatter(tensor, items, not_negative(index), axis=0, mode="set"))


def _read(source: TensorList, index: Value, shape: Value | None = None) -> Value:
    known = constant_value(index)
    if known is not None and not known.ndim and 0 <= known < (source.known_length or 0):
        if isinstance(source.items, Value):
            return source.items[int(known)]
        if int(known) in source.items:
            return source.items[int(known)]
    return fn.take(_stack(source, shape), not_negative(index))


def _stack(source: TensorList, shape: Value | None = None) -> Value:
    return source.stacked(None if shape is None else _read_element_shape(shape))


def _push(old: TensorList, item: Value) -> TensorList:
    count = old.known_length
    if not isinstance(old.items, Value) and count is not None and count < _MOST_APART:
        return replace(old, length=count + 1, items={**old.items, count: item})
    return old.holding(fn.concat([_room_for(old, fn.shape(item)), item[None]]))


def _pop(old: TensorList, shape: Value) -> tuple[TensorList, Value]:
    return _resize(old, old.length - 1), _read(old, fn.asarray(old.length - 1), shape)


def _concat(source: TensorList) -> tuple[Value, Value]:
    if not isinstance(source.items, Value) and len(source.items) == (source.known_length or -1):
        parts = [item for _, item in sorted(source.items.items())]
        return fn.concat(parts), fn.stack([fn.shape(part)[0] for part in parts])
    count, each, *rest = fn.shape(tensor := source.stacked())
    return fn.reshape(tensor, [count * each, *rest]), fn.full([count], each, "int64")


def _scatter(items: Value, index: Value, shape: Value, count: Value | None = None) -> TensorList:
    length = 0 if count is None else number(count)
    length = fn.cast(fn.maximum(length, 0), "int64") if isinstance(length, Value) else length
    start = TensorList(items.dtype, length if isinstance(length, Value) else max(length, 0))
    return _write(start, index, items, grow=True)


def _array(size: Value, dtype: str, shape: Shape | None, grows: bool) -> tuple[Any, ...]:
    return (TensorList(dtype, _size(size), shape, grows=grows),) * 2


def _list_rule(operation: Callable[..., Any], **fields: Any) -> Rule:
    """What these ignore declares types, or lets TensorFlow refuse a list that is used wrongly."""
    checks = ["clear_after_read", "identical_element_shapes", "tensor_array_name", "num_elements"]
    declared = ["dtype", "element_dtype", "shape_type", "element_shape", "element_shape_except0"]
    return Rule(operation, ignore=[*checks, *declared], **fields)


def _length(source: TensorList) -> Value:
    return fn.asarray(source.length, "int32")


_DTYPE: Final = dtype_of("element_dtype")

RULES: Final = {
    "EmptyTensorList": _list_rule(
        lambda shape, most, dtype: TensorList(dtype, 0, _read_element_shape(shape)), dtype=_DTYPE
    ),
    "TensorListReserve": _list_rule(
        lambda shape, count, dtype: TensorList(dtype, _size(count), _read_element_shape(shape)),
        dtype=_DTYPE,
    ),
    "TensorListFromTensor": _list_rule(lambda x, shape: TensorList(x.dtype, 0).holding(x)),
    "TensorListStack": _list_rule(_stack),
    "TensorListGetItem": _list_rule(_read),
    "TensorListGather": _list_rule(_read),
    "TensorListSetItem": _list_rule(_write, grow=flag("resize_if_index_out_of_bounds")),
    "TensorListPushBack": _list_rule(_push),
    "TensorListPopBack": _list_rule(_pop),
    "TensorListLength": _list_rule(_length),
    "TensorListResize": _list_rule(lambda old, length: _resize(old, _size(length))),
    "TensorListScatter": _list_rule(_scatter),
    "TensorListScatterV2": _list_rule(_scatter),
    "TensorListScatterIntoExistingList": _list_rule(
        lambda old, items, index: _write(old, index, items, grow=True)
    ),
    "TensorListConcatV2": _list_rule(lambda source, shape, leading: _concat(source)),
    "TensorArrayV3": _list_rule(
        _array,
        dtype=dtype_of("dtype"),
        shape=attribute("element_shape", None),
        grows=flag("dynamic_size"),
    ),
    "TensorArrayWriteV3": _list_rule(lambda _, index, item, flow: _write(flow, index, item)),
    "TensorArrayScatterV3": _list_rule(lambda _, index, items, flow: _write(flow, index, items)),
    "TensorArrayReadV3": _list_rule(lambda _, index, flow: _read(flow, index)),
    "TensorArrayGatherV3": _list_rule(lambda _, index, flow: _read(flow, index)),
    "TensorArrayConcatV3": _list_rule(lambda _, flow: _concat(flow)),
    "TensorArraySizeV3": _list_rule(lambda _, flow: _length(flow)),
}
