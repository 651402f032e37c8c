"""Texts and image files for the pretrained models."""

import io

import numpy as np
from PIL import Image

TEXTS = [
    "A good film.",
    "What a DULL, bad waste of two hours!",
    "",
    "  Café 東京 🙂 [SEP] [PAD]\ttabs\n",
    "a good film and a bad film " * 90,
]


def picture(height, width, mode="RGB", form="JPEG", **options):
    blocks = np.random.default_rng(height).integers(0, 256, (9, 9, 4), np.uint8)
    file = io.BytesIO()
    Image.fromarray(blocks).convert(mode).resize((width, height)).save(file, form, **options)
    return file.getvalue()


def pictures():
    turned = Image.Exif()
    turned[0x0112] = 6
    return [
        picture(375, 500),
        picture(333, 251, exif=turned),
        picture(40, 61, "L"),
        picture(300, 300, "RGBA", "PNG"),
    ]


def opened(files):
    """The images as transformers' pipelines open them."""
    from transformers.image_utils import load_image

    return [load_image(Image.open(io.BytesIO(file))) for file in files]
