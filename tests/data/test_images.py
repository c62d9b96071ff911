import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.data.pictures import encoded, picture
from wring_jax import InputError, limits
from wring_jax.data.images.decoding import decode_image

SIZE = (4, 2)
RED = Image.new("RGB", SIZE, (255, 0, 0))


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (encoded(Image.new("L", SIZE, 77)), (77, 77, 77)),
        (encoded(Image.new("1", SIZE, 1)), (255, 255, 255)),
        (encoded(RED.convert("P"), "GIF"), (255, 0, 0)),
        (encoded(RED.quantize(), transparency=0), (255, 255, 255)),
        (encoded(Image.new("CMYK", SIZE, (0, 255, 255, 0)), "JPEG", quality=100), (255, 0, 0)),
        (encoded(Image.new("RGBA", SIZE, (0, 0, 0, 51))), (204, 204, 204)),
        (encoded(Image.new("LA", SIZE, (0, 0))), (255, 255, 255)),
        (encoded(Image.fromarray(np.full((2, 4), 100 * 257, np.uint16))), (100, 100, 100)),
        (encoded(Image.fromarray(np.full((2, 4), 100 * 257, ">u2")), "TIFF"), (100, 100, 100)),
        (encoded(Image.new("F", SIZE, 0.2), "TIFF"), (51, 51, 51)),
        (encoded(RED, "WEBP", lossless=True), (255, 0, 0)),
    ],
    ids=[
        "grey",
        "bilevel",
        "palette",
        "clear-palette",
        "cmyk",
        "translucent",
        "clear-grey",
        "16-bit",
        "big-endian",
        "float",
        "webp",
    ],
)
def test_every_mode_gives_what_a_viewer_shows(data, colour):
    image = decode_image(data, "x")
    assert (image.mode, image.size, image.getpixel((1, 1))) == ("RGB", SIZE, colour)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_rotation_is_applied_as_pillow_does(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.arange(24, dtype=np.uint8).reshape(2, 4, 3))
    stored.info["exif"] = exif.tobytes()
    np.testing.assert_array_equal(
        decode_image(encoded(stored, format, exif=exif), "x"), ImageOps.exif_transpose(stored)
    )


def test_odd_exif_fields_do_not_stop_an_image():
    fields = struct.pack("<HHHIHH", 2, 274, 3, 1, 8, 0) + struct.pack("<HHI4s", 283, 2, 4, b"300")  # resolution as text
    turned = encoded(RED, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + fields + bytes(4))
    assert decode_image(turned, "x").size == SIZE[::-1]
    assert decode_image(encoded(RED, exif=b"Exif\0\0nonsense"), "x").size == SIZE


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "not a readable"), (picture(1, "JPEG")[:-20], "not a readable"), (b"<html><body>403", "web page")],
    ids=["empty", "cut short", "web page"],
)
def test_corrupt_images_are_named(data, cause):
    with pytest.raises(InputError, match=f"photo.jpg is .*{cause}"):
        decode_image(data, "photo.jpg")


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    with pytest.raises(InputError, match=f"huge.pgm.*limit is {limits.IMAGE_PIXELS:,}"):
        decode_image(f"P5 {side} {side} 255\n".encode(), "huge.pgm")
