"""Detection and thumbnails of rows that are images, given as encoded files or as pixel features."""

import math
import re
from collections.abc import Sequence

import numpy as np

from dimlens.core.utils.arrays import Array

# The file signatures of raster formats. SVG is excluded, because it can contain scripts.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}
# Grayscale, RGB and RGBA.
_CHANNEL_COUNTS = (1, 3, 4)
_MIN_IMAGE_SIDE = 5
_MAX_THUMBNAIL_SIDE = 128


def infer_media_type(content: object) -> str | None:
    """Return the media type of `content` if it is the bytes of a raster image, else None."""
    if not isinstance(content, bytes):
        return None
    return next((media_type for media_type, signature in _SIGNATURES.items() if signature.match(content)), None)


def infer_image_shape(shape: Sequence[int]) -> list[int] | None:
    """Return an array item's `shape` if it is (height, width), with optional channels first or last, else None."""
    sides = list(shape)
    if len(shape) == 3 and shape[2] in _CHANNEL_COUNTS:
        sides = sides[:2]
    elif len(shape) == 3 and shape[0] in _CHANNEL_COUNTS:
        sides = sides[1:]
    return list(shape) if len(sides) == 2 and min(sides) >= _MIN_IMAGE_SIDE else None


def row_to_thumbnail(values: Array, shape: Sequence[int]) -> Array:
    """Return a flattened image of `shape` as a subsampled uint8 grayscale or RGB array, min-max scaled to 0..255."""
    image = np.atleast_3d(values.reshape(shape))
    image = image if image.shape[2] in _CHANNEL_COUNTS else np.moveaxis(image, 0, 2)
    step = math.ceil(max(image.shape[:2]) / _MAX_THUMBNAIL_SIDE)
    channels = 0 if image.shape[2] == 1 else slice(3)
    image = image[::step, ::step, channels].astype(float)
    return np.rint(255 * (image - image.min()) / (np.ptp(image) or 1)).astype(np.uint8)
