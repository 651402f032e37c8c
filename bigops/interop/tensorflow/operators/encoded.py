"""Operators whose first input is encoded bytes: tf.Example records, images and raw arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Shape
from bigops.interop.adapters import Rule, SourceNode, attribute, choice, fixed, flag
from bigops.interop.tensorflow.fields import FLOAT32, dtype_of, sizes
from bigops.interop.tensorflow.operators.sparse import Runs
from bigops.interop.tensorflow.protos import to_dtype
from bigops.primitives.image import images
from bigops.primitives.shape.indexing import window
from bigops.primitives.text import records as encoded

PARSERS: Final = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
_MODES: Final = {0: None, 1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_DCT: Final = {"": "fast", "INTEGER_FAST": "fast", "INTEGER_ACCURATE": "accurate"}
_UINT8: Final = 4


def _dense(key: str, values: Value, counts: Value, shape: Shape, default: Value) -> Value:
    """An empty `default` makes the feature required. A ragged first axis is padded with it."""
    records, default = fn.shape(counts)[0], fn.reshape(fn.cast(default, values.dtype), -1)
    ragged = shape[:1] == (None,)
    fixed_sizes: Any = shape[ragged:]
    size, missing = math.prod(fixed_sizes), counts == encoded.MISSING
    if ragged:
        problem = f"The feature {key!r} must have a multiple of {size} values."
        counts = fn.check(fn.maximum(counts, 0), missing | (counts % size == 0), problem)
        return fn.reshape(Runs(values, counts).padded(default[0]), [records, -1, *fixed_sizes])
    if not default.shape[0]:
        counts = fn.check(counts, ~missing, f"The feature {key!r} is missing, and has no default.")
    problem = f"The feature {key!r} must have {size} values."
    counts = fn.check(fn.maximum(counts, 0), missing | (counts == size), problem)
    starts = fn.where(missing, 0, Runs(values, counts).starts + default.shape[0])
    found = fn.concat([default, values])[starts[:, None] + fn.arange(size)]
    return fn.reshape(found, [records, *fixed_sizes])


def _parse(
    x: Value,
    *defaults: Value,
    keys: Sequence[Sequence[str]],
    dtypes: Sequence[Sequence[str]],
    shapes: Sequence[Shape],
    split_dtypes: Sequence[str],
) -> list[Value]:
    """`keys` and `dtypes` are those of the sparse, the dense and the ragged features."""
    names, kinds = (tuple(item for group in part for item in group) for part in (keys, dtypes))
    found = iter(encoded.parse_examples.bind(fn.reshape(x, -1), keys=names, dtypes=kinds))
    sparse, dense, ragged = ([(next(found), next(found)) for _ in group] for group in keys)
    lists = [Runs(values, fn.maximum(counts, 0)) for values, counts in (*sparse, *ragged)]
    triples = [runs.as_sparse() for runs in lists[: len(sparse)]]
    tensors = [
        _dense(key, *parsed, shape, default)
        for key, parsed, shape, default in zip(keys[1], dense, shapes, defaults, strict=True)
    ]
    if not x.ndim:  # One record, whose features have no batch axis.
        triples = [(indices[:, 1:], values, shape[1:]) for indices, values, shape in triples]
        tensors = [fn.squeeze(tensor, 0) for tensor in tensors]
    lists = lists[len(sparse) :]
    return [
        *(triple[i] for i in range(3) for triple in triples),
        *tensors,
        *(runs.values for runs in lists),
        *(fn.cast(runs.splits, dtype) for runs, dtype in zip(lists, split_dtypes, strict=True)),
    ]


def _keys(node: SourceNode) -> list[list[str]]:
    if node.op == "ParseSingleExample":
        return [list(node.attribute(f"{kind}_keys", ())) for kind in ("sparse", "dense")] + [[]]
    node.consumed.add(1)  # The records' names, for messages.
    if node.op == "ParseExampleV2":
        return [node.constant(position).tolist() for position in (2, 3, 4)]
    sparse, dense = node.attribute("Nsparse"), node.attribute("Ndense")
    listed = [node.constant(2 + i).item() for i in range(sparse + dense)]
    return [listed[:sparse], listed[sparse:], []]


def _dtypes(node: SourceNode, name: str) -> list[str]:
    return [to_dtype(code).replace("string", "bytes") for code in node.attribute(name, ())]


def _image(
    x: Value, crop: Value | None = None, *, mode: str | None, dct: str, **options: Any
) -> Value:
    if x.ndim:
        raise ModelError(f"an image is decoded from one string, and not from {x.type}")
    if options.get("animated"):
        x = fn.check(x, fn.substring(x, 0, 4) != b"GIF8", "A GIF needs expand_animations=False.")
    fixed_options = {"upright": False, "size": None, "method": "bilinear"}
    image = images.decode_image(
        x, mode=mode, dct=dct, max_pixels=images.MAX_PIXELS, **fixed_options
    )
    if crop is not None:
        top, left, height, width = sizes(crop)
        image = fn.check(image, crop >= 0, "A crop window cannot be negative.")
        image = window(window(image, 0, top, height), 1, left, width)
    return fn.cast(image, "float32") / 255 if options.get("dtype") == FLOAT32 else image


_PARSE: Final = Rule(
    _parse,
    ["num_sparse"],
    keys=_keys,
    dtypes=lambda node: [
        _dtypes(node, n) for n in ("sparse_types", "Tdense", "ragged_value_types")
    ],
    shapes=attribute("dense_shapes", ()),
    split_dtypes=lambda node: _dtypes(node, "ragged_split_types"),
)
# A damaged file is a bad row, whatever these say.
_JPEG: Final = ["try_recover_truncated", "acceptable_fraction"]
_PIXELS: Final = {
    "mode": choice("channels", _MODES, 0),
    "dtype": choice("dtype", [_UINT8, FLOAT32], _UINT8),
    "dct": choice("dct_method", _DCT, ""),
    "smooth": choice("fancy_upscaling", [True], True),
    "ratio": choice("ratio", [1], 1),
}

RULES: Final = {
    **dict.fromkeys(PARSERS, _PARSE),
    **{
        f"Decode{kind}": Rule(_image, _JPEG, animated=fixed(False), **_PIXELS)
        for kind in ("Jpeg", "AndCropJpeg", "Png", "Bmp")
    },
    "DecodeImage": Rule(_image, animated=flag("expand_animations", True), **_PIXELS),
    "DecodeRaw": Rule(
        encoded.decode_raw, dtype=dtype_of("out_type"), little_endian=flag("little_endian", True)
    ),
}
