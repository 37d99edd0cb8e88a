"""A figure as SVG or PDF. The same figure always gives the same bytes."""

import io
import re
import warnings

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from steadfit.core.text import quoted
from steadfit.report.drawing import Plot
from steadfit.report.style import styled

# Dots an inch for crowds of points: sharp on a fine screen, and in a journal.
_PAGE_DPI, _FILE_DPI = 170, 300
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_EAST_ASIAN = re.compile("[\u2e80-\U0003ffff]")


def inline_svg(plot: Plot) -> str:
    """An <svg> element for a page, with no address in it and no id that another plot has."""
    text = svg(plot, _PAGE_DPI).decode()
    _, tag, rest = re.split(r"(<svg[^>]*>)", text, maxsplit=1)
    view = re.findall(r'viewBox="[^"]*"', tag)[0]
    return f"<svg {view}>" + re.sub(r'<g id="[^"]*"', "<g", rest)


def svg(plot: Plot, dpi: int = _FILE_DPI) -> bytes:
    content = io.BytesIO()
    with styled({"svg.hashsalt": plot.name}):
        plot.figure.savefig(content, format="svg", dpi=dpi, metadata=_NO_METADATA)
    return content.getvalue()


def pdf(plot: Plot) -> bytes:
    """A PDF holds its own letters, so unlike SVG it needs a font for each on this machine."""
    letters = "".join(text.get_text() for text in plot.figure.findobj(Text))
    if lacking := _lacking_letters(plot.figure):
        warnings.warn(
            f"No font here has {quoted(lacking)}, so {plot.name}.pdf shows boxes in their place. "
            "Save the plots as SVG, or install a font such as Noto Sans CJK.",
            stacklevel=3,
        )
    content = io.BytesIO()
    # Publishers ask for TrueType (42), in which form Matplotlib cannot embed most CJK fonts.
    with styled({"pdf.fonttype": 3 if _EAST_ASIAN.search(letters) else 42}):
        plot.figure.savefig(content, format="pdf", dpi=_FILE_DPI, metadata={"CreationDate": None})
    return content.getvalue()


def _lacking_letters(figure: Figure) -> str:
    texts = figure.findobj(Text)
    lacking = {letter for text in texts for letter in text.get_text() if not letter.isascii()}
    for family in texts[0].get_fontfamily():
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
        lacking = {letter for letter in lacking if not font.get_char_index(ord(letter))}
    return "".join(sorted(lacking))
