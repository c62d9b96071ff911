"""Fonts for names that matplotlib's own cannot write, such as Chinese ones."""

from functools import cache

from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.text import Text

MISSING = (
    "No font on this machine has all the characters of your names, so the PNG and PDF figures show boxes for some. "
    "Install one, such as Noto Sans CJK, and clear matplotlib's font cache."
)


@cache
def _family_with(character: str) -> str | None:
    """The name of an installed font that has a character which the usual font lacks, or else None."""
    if font_manager.get_font(font_manager.findfont(font_manager.FontProperties())).get_char_index(ord(character)):
        return None
    # The Last Resort font has a box for every character.
    fonts = [font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last")]
    for font in sorted(fonts, key=lambda font: (font.style != "normal", "Sans" not in font.name, font.name)):
        if font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def use_fallback_fonts(artist: Artist) -> None:
    """Let each text in a figure or axes fall back on installed fonts that have its characters."""
    for text in artist.findobj(Text):
        if not text.get_text().isascii():
            families = dict.fromkeys(filter(None, map(_family_with, text.get_text())))
            text.set_fontfamily([*rcParams["font.family"], *families])


def reword_font_warning(message: str) -> str:
    """One message for a font's gaps, where matplotlib gives one for each character."""
    return MISSING if message.startswith(("Glyph ", "Matplotlib currently does not support")) else message
