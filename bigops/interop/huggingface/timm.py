"""timm's models, which transformers opens through its wrapper: their pixels and their labels."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.huggingface.files import Folder, cache_file
from bigops.primitives.extras import extra

# All that timm's transform for evaluation reads, with its defaults.
_USUAL: Final[Mapping[str, Any]] = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def is_timm(config: Mapping[str, Any]) -> bool:
    return "pretrained_cfg" in config


def check_source(config: Mapping[str, Any]) -> None:
    """timm would follow a name or an argument to other files, or to the hub."""
    arguments = " ".join(config.get("model_args") or ())
    if not re.fullmatch(r"[\w.]+", config.get("architecture", "")) or re.search(
        r"\b(checkpoint_path|pretrained|pretrained_cfg\w*)\b", arguments
    ):
        raise ModelError(
            "its config.json must name one of timm's own architectures, and no other weights. "
            "Build it with timm, and pass it to bo.import_model."
        )


def pixel_values(content: Value, config: Mapping[str, Any]) -> Value:
    """float32 ``[channels, height, width]``, as torchvision's steps give it."""
    settings = {key: config["pretrained_cfg"].get(key) or usual for key, usual in _USUAL.items()}
    channels, *size = settings["input_size"]
    sides, mode = [math.floor(side / settings["crop_pct"]) for side in size], settings["crop_mode"]
    if mode != "squash" and (mode != "center" or sides[0] != sides[1]):
        raise ModelError(
            f"its crop_mode {mode} to {size} is not covered. Build the steps from bo.decode_image "
            "and bo.resize_image, and import the model with bo.import_model."
        )
    image = fn.decode_image(content, "L" if channels == 1 else "RGB", upright=True)
    image = fn.resize_image(
        image, sides if mode == "squash" else sides[0], settings["interpolation"]
    )
    planes = fn.permute_dims(fn.center_crop(image, size, torchvision=True), (2, 0, 1))
    mean, deviation = (np.reshape(settings[key], (-1, 1, 1)) for key in ("mean", "std"))
    scale, shift = (np.float32(x / deviation) for x in (1 / 255, -mean))
    return fn.cast(planes, "float32") * scale + shift


def read_labels(folder: Folder) -> dict[str, str]:
    """`id2label`. ImageNet's names are not in the folder, but in timm."""
    if names := folder.settings("config.json").get("label_names"):
        return names if isinstance(names, dict) else {str(i): x for i, x in enumerate(names)}

    def write_labels(given: Path, target: Path) -> None:
        extra("timm")
        config = extra("transformers").TimmWrapperConfig.from_pretrained(given)
        target.write_text(json.dumps(config.id2label))

    sources = folder.find_files("config.json")
    with cache_file(sources, "labels.json", "labels", write_labels, announce=False) as made:
        return dict(json.loads(made.read_bytes()))
