"""A figure as the bytes of a PNG, SVG or PDF file. The same figure always gives the same bytes."""

import io
import re
import warnings
from typing import Any

from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text

from steadfit.core.text import quoted
from steadfit.report.drawing import Plot
from steadfit.report.style import plot_style

# The resolution of rasterised points: sharp on a fine screen, and in a journal.
_PAGE_DPI, _FILE_DPI = 170, 300
# Matplotlib's date and version are left out of each kind of file.
_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "svg": dict.fromkeys(["Creator", "Date", "Format", "Type"]),
    "pdf": {"CreationDate": None},
}
_EAST_ASIAN = re.compile("[\u2e80-\U0003ffff]")


def render_plot(plot: Plot, format: str) -> bytes:
    """Return the content of a "png", "svg" or "pdf" file."""
    content = io.BytesIO()
    with plot_style(_pdf_style(plot) if format == "pdf" else {"svg.hashsalt": plot.name}):
        plot.figure.savefig(content, format=format, dpi=_FILE_DPI, metadata=_METADATA[format])
    return content.getvalue()


def inline_svg(plot: Plot) -> str:
    """Return an <svg> element for a page, with no URL in it and no id that another plot has.

    It changes the figure's canvas and resolution, so the figure is of no further use.
    """
    content = io.StringIO()
    plot.figure.set_dpi(_PAGE_DPI)
    with plot_style({"svg.hashsalt": plot.name}):
        # This draws the figure once. `savefig` draws it twice, the first time only to lay it out.
        FigureCanvasSVG(plot.figure).print_svg(content, metadata=_METADATA["svg"])
    _, tag, rest = re.split(r"(<svg[^>]*>)", content.getvalue(), maxsplit=1)
    view = re.findall(r'viewBox="[^"]*"', tag)[0]
    return f"<svg {view}>" + re.sub(r'<g id="[^"]*"', "<g", rest)


def _pdf_style(plot: Plot) -> dict[str, Any]:
    """Return Matplotlib's setting for embedding fonts in a PDF, and warn of missing glyphs."""
    texts = plot.figure.findobj(Text)
    letters = "".join(text.get_text() for text in texts)
    missing = sorted(letter for letter in set(letters) if not letter.isascii())
    for family in texts[0].get_fontfamily():
        font = get_font(findfont(FontProperties(family=[family])))
        missing = [letter for letter in missing if not font.get_char_index(ord(letter))]
    if missing:
        warnings.warn(
            f"No font here has {quoted(''.join(missing))}, so {plot.name}.pdf shows boxes in their "
            "place. Save the plots as SVG, or install a font such as Noto Sans CJK.",
            stacklevel=4,
        )
    # Publishers ask for TrueType (42), in which form Matplotlib cannot embed most CJK fonts.
    return {"pdf.fonttype": 3 if _EAST_ASIAN.search(letters) else 42}
