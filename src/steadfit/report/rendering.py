"""A figure as the bytes of a PNG, SVG or PDF file. The same figure always gives the same bytes."""

import io
import re
import warnings
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from steadfit.core.text import quoted
from steadfit.report.drawing import Plot
from steadfit.report.style import plot_style

# Dots an inch for crowds of points: sharp on a fine screen, and in a journal.
_PAGE_DPI, _FILE_DPI = 170, 300
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_EAST_ASIAN = re.compile("[\u2e80-\U0003ffff]")


def render_plot(plot: Plot, format: str) -> bytes:
    """Return the content of a "png", "svg" or "pdf" file."""
    if format == "png":
        return _file_content(plot, "png", {"Software": None}, {})
    return svg(plot) if format == "svg" else _pdf(plot)


def inline_svg(plot: Plot) -> str:
    """Return an <svg> element for a page, with no address in it and no id that another plot has."""
    text = svg(plot, _PAGE_DPI).decode()
    _, tag, rest = re.split(r"(<svg[^>]*>)", text, maxsplit=1)
    view = re.findall(r'viewBox="[^"]*"', tag)[0]
    return f"<svg {view}>" + re.sub(r'<g id="[^"]*"', "<g", rest)


def svg(plot: Plot, dpi: int = _FILE_DPI) -> bytes:
    return _file_content(plot, "svg", _NO_METADATA, {"svg.hashsalt": plot.name}, dpi)


def _pdf(plot: Plot) -> bytes:
    """Return a PDF. It embeds its letters, so it warns of any that no installed font has."""
    letters = "".join(text.get_text() for text in plot.figure.findobj(Text))
    if missing := _missing_glyphs(plot.figure):
        warnings.warn(
            f"No font here has {quoted(missing)}, so {plot.name}.pdf shows boxes in their place. "
            "Save the plots as SVG, or install a font such as Noto Sans CJK.",
            stacklevel=4,
        )
    # Publishers ask for TrueType (42), in which form Matplotlib cannot embed most CJK fonts.
    style = {"pdf.fonttype": 3 if _EAST_ASIAN.search(letters) else 42}
    return _file_content(plot, "pdf", {"CreationDate": None}, style)


def _file_content(
    plot: Plot, format: str, metadata: dict[str, Any], style: dict[str, Any], dpi: int = _FILE_DPI
) -> bytes:
    content = io.BytesIO()
    with plot_style(style):
        plot.figure.savefig(content, format=format, dpi=dpi, metadata=metadata)
    return content.getvalue()


def _missing_glyphs(figure: Figure) -> str:
    texts = figure.findobj(Text)
    missing = {letter for text in texts for letter in text.get_text() if not letter.isascii()}
    for family in texts[0].get_fontfamily():
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
        missing = {letter for letter in missing if not font.get_char_index(ord(letter))}
    return "".join(sorted(missing))
