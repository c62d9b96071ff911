"""Decoding an image as its viewer would show it."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image

from wring_jax import limits
from wring_jax.data.images.image_files import image_formats
from wring_jax.data.tabular.defects import refuse_web_page
from wring_jax.errors import InputError

_SHRINK = "Shrink the image."
_TO_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns about images within our own limit, from decoding threads, where a filter cannot be set safely.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")
warnings.filterwarnings("ignore", "(possibly )?corrupt EXIF|Metadata Warning|Truncated File Read", module="PIL")


def decode_image(data: bytes, name: str) -> Image.Image:
    """An upright 8-bit RGB image, with any transparency laid over white. `name` is for messages."""
    refuse_web_page(data, name)
    formats = image_formats()
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
        limits.check(image.width * image.height, limits.IMAGE_PIXELS, f"pixels in {name}", _SHRINK)
        image.load()
        return as_shown(image)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} has too many pixels: the limit is {limits.IMAGE_PIXELS:,}. {_SHRINK}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = (
            "it is not a JPEG, PNG or other common format" if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise InputError(f"{name} is not a readable image: {cause}. Replace or remove it.") from None


def as_shown(image: Image.Image) -> Image.Image:
    """An open image, upright and in 8-bit RGB."""
    return _to_rgb(_upright(image))


def _upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF rotation. Pillow's exif_transpose also writes the other fields back, and fails on odd ones."""
    try:
        turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers, too, show the pixels as they are when the EXIF block cannot be read
        return image
    return image if turn is None else image.transpose(turn)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these to white
        levels = np.nan_to_num(np.asarray(image, np.float32))
        tops = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        white = next((top for top in tops if levels.max() <= top), levels.max())
        image = Image.fromarray(np.rint(levels.clip(0) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
