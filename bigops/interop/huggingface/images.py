"""From an image file to a model's `pixel_values`, as transformers' Pillow processors do it."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.interop.huggingface import timm
from bigops.interop.huggingface.files import Folder
from bigops.interop.huggingface.network import Feed
from bigops.primitives.extras import extra
from bigops.primitives.image.images import MAX_PIXELS, METHODS, decode_image

_IMAGENET: Final = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP: Final = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
# A folder's settings leave out what its processor has by default.
_USUAL: Final = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "default_to_square"), True),
    **dict.fromkeys(("size", "crop_size"), 224),
    **dict.fromkeys(("image_mean", "image_std"), 0.5),
    **dict.fromkeys(("do_center_crop", "do_convert_rgb"), False),
    "resample": 3,
    "rescale_factor": 1 / 255,
}
_CROPPING: Final = {"default_to_square": False, "do_center_crop": True}
_PROCESSORS: Final[Mapping[str, Mapping[str, Any]]] = {
    "beit": {},
    "bit": {**_CROPPING, **_CLIP, "do_convert_rgb": True},
    "clip": {**_CROPPING, **_CLIP, "do_convert_rgb": True, "use_square_size": False},
    "convnext": {"default_to_square": False, "size": 384, "crop_pct": 0.875},
    "deit": {"size": 256, "do_center_crop": True},
    "efficientnet": {"size": 346, "crop_size": 289, "include_top": True, "rescale_offset": False},
    "levit": {**_CROPPING, **_IMAGENET},
    "mobilenetv1": {**_CROPPING, "size": 256, "resample": 2},
    "mobilenetv2": {**_CROPPING, "size": 256, "resample": 2},
    "mobilevit": {**_CROPPING, "crop_size": 256, "do_flip_channel_order": True},
    "poolformer": {**_CROPPING, **_IMAGENET, "crop_pct": 0.9},
    "segformer": {**_IMAGENET, "size": 512, "resample": 2},
    "siglip": {"default_to_square": False, "size": (224, 224), "do_convert_rgb": True},
    "vit": {"resample": 2},
}
FILES: Final = ("preprocessor_config.json", "processor_config.json")
# One processor's own settings have no effect on another, and these have none on any.
_NO_EFFECT: Final = """
    feature_extractor_type image_processor_type processor_class _processor_class
    data_format device disable_grouping input_data_format return_tensors image_seq_length
    _valid_processor_keys do_pad pad_size do_reduce_labels reduce_labels
""".split()
# The processor of a model whose settings name none, where it is not called as the model is.
_BORROWED: Final = {
    **dict.fromkeys(("convnextv2", "cvt", "regnet", "resnet"), "convnext"),
    **dict.fromkeys(("dinov2", "focalnet"), "bit"),
    **dict.fromkeys(("swin", "swinv2", "vit_mae", "vit_msn"), "vit"),
}


def read_processor(folder: Folder) -> dict[str, Any]:
    """The image processor's settings, if there is one."""
    nested = folder.settings(FILES[1]).get("image_processor", folder.settings(FILES[0]))
    return {key: item for key, item in nested.items() if key not in folder.ignored}


def build_feed(folder: Folder, config: Mapping[str, Any]) -> Feed:
    content, settings = Input("content", "bytes"), read_processor(folder)
    if timm.is_timm(config):
        pixels = timm.pixel_values(content, config)
        return Feed([content], {"pixel_values": pixels}, lambda: _probe(folder, pixels.shape[0]))
    if not settings:
        raise ModelError("it has no preprocessor_config.json. Save its image processor there too.")
    pixels = pixel_values(content, settings, config)
    known = set(_NO_EFFECT).union(_USUAL, *_PROCESSORS.values())
    for key, item in settings.items():
        if key not in known and item is not None:
            name = FILES["image_processor" in folder.settings(FILES[1])]
            folder.refuse_key(name, key, "is not a setting that bigops knows")
    return Feed([content], {"pixel_values": pixels}, lambda: _probe(folder, pixels.shape[0]))


def _probe(folder: Folder, channels: int | None) -> list[tuple[Sequence[Any], Mapping[str, Any]]]:
    library, rng = extra("transformers"), np.random.default_rng(0)
    processor = library.AutoImageProcessor.from_pretrained(
        folder.path, trust_remote_code=False, local_files_only=True, use_fast=False
    )
    probes: list[tuple[Sequence[Any], Mapping[str, Any]]] = []
    for size in ((301, 200), (37, 50)):
        image = extra("PIL.Image").fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)).resize(size)
        image = image.convert("L") if channels == 1 else image
        image.save(file := io.BytesIO(), "PNG")
        probes.append(([file.getvalue()], processor(image, return_tensors="pt")))
    return probes


def _processor(settings: Mapping[str, Any], model_type: str) -> str:
    named = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    bare = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named or "")
    kind = bare.lower() or _BORROWED.get(model_type, model_type.replace("_", ""))
    if kind not in _PROCESSORS or settings.get("do_pad"):
        raise ModelError(
            f"bigops does not know how {named or model_type} prepares its input. It knows the "
            f"image processors of {', '.join(_PROCESSORS)}, without padding. Build the steps from "
            "bo.decode_image and bo.resize_image, and import the model with bo.import_model."
        )
    return kind


def _size(given: Any, square: bool) -> Any:
    """A pair, or the shorter side."""
    if isinstance(given, int):
        return (given, given) if square else given
    if not isinstance(given, Mapping):
        return tuple(given)
    sides = {key: side for key, side in given.items() if side}
    if sides.keys() == {"shortest_edge"}:
        return sides["shortest_edge"]
    if sides.keys() == {"height", "width"}:
        return sides["height"], sides["width"]
    raise ModelError(f"its image size {sides} is neither a height and width nor a shortest edge.")


def _resize_by_settings(image: Value, kind: str, settings: Mapping[str, Any]) -> Value:
    size = _size(settings["size"], settings["default_to_square"])
    method = METHODS[settings["resample"]]
    if kind == "convnext":
        if size >= 384:
            return fn.resize_image(image, (size, size), method)
        return fn.center_crop(
            fn.resize_image(image, int(size / settings["crop_pct"]), method), size
        )
    if kind == "levit" and isinstance(size, int):
        size = int(256 / 224 * size)
    if kind == "poolformer":
        sides = [int(side / settings["crop_pct"]) for side in np.ravel(size)]
        size = sides[0] if len(set(sides)) == 1 else sides
    return fn.resize_image(image, size, method)


def pixel_values(content: Value, given: Mapping[str, Any], config: Mapping[str, Any]) -> Value:
    """float32 ``[channels, height, width]``, by the processor's settings and the model's."""
    kind = _processor({**config, **given}, config.get("model_type", ""))
    settings: dict[str, Any] = {**_USUAL, **_PROCESSORS[kind]}
    settings |= {key: given[key] for key in settings if given.get(key) is not None}
    if settings.get("use_square_size"):
        settings["size"] = (224, 224)  # transformers takes the class's size, not the file's.
    image = decode_image(
        content,
        mode="L" if config.get("num_channels") == 1 else "RGB",
        upright=True,
        max_pixels=MAX_PIXELS,
        size=None,
        method="bilinear",
        whiten=bool(settings["do_convert_rgb"]),
    )
    if settings["do_resize"]:
        image = _resize_by_settings(image, kind, settings)
    if settings["do_center_crop"] and kind != "segformer":
        image = fn.center_crop(image, _size(settings["crop_size"], square=True))
    if not image.type.static:
        raise ModelError(
            "its image processor leaves images in different sizes. Give preprocessor_config.json "
            "a height and a width, or a centre crop."
        )
    # All the arithmetic comes to one product and one sum.
    rescales = settings["do_rescale"]
    scale = np.asarray(settings["rescale_factor"] if rescales else 1.0)
    shift = np.asarray(-1.0 if rescales and settings.get("rescale_offset") else 0.0)
    mean, deviation = (np.reshape(settings[key], (-1, 1, 1)) for key in ("image_mean", "image_std"))
    if settings["do_normalize"] and kind != "mobilevit":
        scale, shift = scale / deviation, (shift - mean) / deviation
    if settings.get("include_top"):
        scale, shift = scale / deviation, shift / deviation
    if settings.get("do_flip_channel_order"):
        image = fn.flip(image, 2)
    planes = fn.cast(fn.permute_dims(image, (2, 0, 1)), "float32")
    return planes * scale.astype(np.float32) + shift.astype(np.float32)
