"""A perceptual hash: terms that an image shares only with its noisy, scaled or recompressed copies.

It is computed from horizontal brightness gradients, which omit what all pages of text have in common: a light
background and dark lines. The terms are the random projections of greatest magnitude, with their signs, which noise
changes least.
"""

from functools import cache

import numpy as np
import zxingcpp
from PIL import Image

from bulksift.features.core.hashing import mix32, mix64
from bulksift.features.core.table import Array
from bulksift.features.mail.attached.isolation import Content

_THUMBNAIL_SIDE = 40  # in pixels. At 32, two pages of text get similar hashes; at 48, grain hides a photo
_PROJECTION_COUNT = 1024
_TERM_COUNT = 48
_FIRST_TERM_CODE = 2**16  # above the codes of earlier feature versions, which have another meaning
_WORKING_PIXELS = 1200  # larger images are downscaled first
_NOISE_QUANTILE = 0.75  # of the gradients: most of an image is flat, so the weaker ones measure its noise
_MIN_NOISE_FLOOR = 1  # on a scale of 255
_MIN_GRADIENT_COUNT = 25  # an image with fewer nonzero gradients is not distinctive


@cache
def _build_projection_matrix() -> Array:
    """Return a deterministic matrix of 1 and -1, with one row for each projection and one column for each gradient."""
    word_count = _PROJECTION_COUNT * _THUMBNAIL_SIDE * _THUMBNAIL_SIDE // 64
    bits = mix64(np.arange(word_count, dtype=np.uint64) + np.uint64(1)).astype("<u8")
    return np.unpackbits(bits.view(np.uint8)).reshape(_PROJECTION_COUNT, -1).astype(np.float32) * 2 - 1


def measure_decoded_bytes(image: Image.Image) -> int:
    """Return the size in bytes of the largest pixel buffer needed to process `image`. Only its header is read."""
    if image.format in ("JPEG", "MPO"):  # decoded at a reduced scale
        return 4 * min(image.width * image.height, (2 * _WORKING_PIXELS) ** 2)

    is_single_byte = image.mode in ("1", "L", "P") and not image.has_transparency_data
    return image.width * image.height * (1 if is_single_byte else 4)


def _convert_to_greyscale(image: Image.Image) -> Image.Image:
    """Return `image` in greyscale, composited over white and downscaled to about `_WORKING_PIXELS`."""
    image.draft("L", (_WORKING_PIXELS // 2,) * 2)  # a JPEG is then decoded at a fraction of its size

    if image.has_transparency_data:
        image = image.convert("RGBA").convert("LA")
        background = Image.new("L", image.size, 255)
        background.paste(image.getchannel("L"), mask=image.getchannel("A"))
        image = background

    return image.convert("L").reduce(max(max(image.size) // _WORKING_PIXELS, 1))


def _compute_perceptual_hash(greyscale_image: Image.Image) -> list[int]:
    """Return the perceptual hash of `greyscale_image` as a list of `_TERM_COUNT` 32-bit terms.

    Return an empty list if the image has fewer than `_MIN_GRADIENT_COUNT` nonzero gradients.
    """
    thumbnail = np.asarray(
        greyscale_image.resize((_THUMBNAIL_SIDE + 1, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR), np.float32
    )
    gradients = np.diff(thumbnail, axis=1).ravel()
    noise_floor = max(int(np.quantile(np.abs(gradients), _NOISE_QUANTILE)), _MIN_NOISE_FLOOR)
    gradients = np.sign(gradients) * np.maximum(np.abs(gradients) - noise_floor, 0)
    if np.count_nonzero(gradients) < _MIN_GRADIENT_COUNT:
        return []

    # The operands are integers, so the product is identical on every machine.
    projections = _build_projection_matrix() @ gradients
    strongest = np.sort(np.argsort(-np.abs(projections), kind="stable")[:_TERM_COUNT])
    return mix32((_FIRST_TERM_CODE + 2 * strongest + (projections[strongest] > 0)).astype(np.uint32)).tolist()


def extract_image_content(image: Image.Image) -> Content:
    """Return a `Content` with the perceptual hash, the QR code texts and the shorter side length of `image`.

    QR codes are decoded because different QR codes have similar perceptual hashes.
    """
    min_side_pixels = min(image.size)
    greyscale_image = _convert_to_greyscale(image)

    qr_codes = zxingcpp.read_barcodes(
        greyscale_image, formats=zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.QRCode), try_rotate=False
    )
    return Content(
        qr_texts=sorted(qr_code.text for qr_code in qr_codes),
        perceptual_hash=_compute_perceptual_hash(greyscale_image),
        min_side_pixels=min_side_pixels,
    )
