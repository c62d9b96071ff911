"""Tiny images that say which they are."""

import io

from PIL import Image

from wring_jax.data.images.decoding import decode_image


def encoded(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def picture(number, format="PNG"):
    """A flat grey image, of ten times `number`."""
    return encoded(Image.new("RGB", (8, 8), (10 * number,) * 3), format)


def number_of(data):
    return round(decode_image(data, "a picture").getpixel((0, 0))[0] / 10)


def numbers(images):
    return [number_of(images.read(row)) for row in range(len(images))]


def lay_out(folder, files):
    """Write `files`: a number stands for that picture, and anything else is the file's content."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = picture(content) if isinstance(content, int) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
