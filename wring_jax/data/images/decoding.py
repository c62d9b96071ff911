"""Decoding an image as its viewer would show it."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from wring_jax import limits
from wring_jax.data.tabular.defects import refuse_web_page
from wring_jax.errors import InputError

# Named, because Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_SHRINK = "Shrink the image."

# Pillow warns about images within our own limit, from decoding threads, where a filter cannot be set safely.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


def decode_image(data: bytes, name: str) -> Image.Image:
    """An upright 8-bit RGB image, with any transparency laid over white. `name` is for messages."""
    refuse_web_page(data, name)
    Image.init()
    try:
        image = Image.open(io.BytesIO(data), formats=[known for known in _FORMATS if known in Image.OPEN])
        limits.check(image.width * image.height, limits.IMAGE_PIXELS, f"pixels in {name}", _SHRINK)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{name} has too many pixels: the limit is {limits.IMAGE_PIXELS:,}. {_SHRINK}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        cause = (
            "it is not a JPEG, PNG or other common format" if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise InputError(f"{name} is not a readable image: {cause}. Replace or remove it.") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these to white
        levels = np.nan_to_num(np.asarray(image, np.float32))
        tops = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        white = next((top for top in tops if levels.max() <= top), levels.max())
        image = Image.fromarray(np.rint(levels.clip(0) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
