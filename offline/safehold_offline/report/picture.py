"""A matplotlib figure as the bytes of a file."""

import io
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def picture(figure: "Figure", form: str = "png", dpi: int = 110) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # users' names may be in any script
        metadata = {"Software": "safehold"} if form == "png" else None
        figure.savefig(image, format=form, dpi=dpi, metadata=metadata)
    return image.getvalue()


def is_our_png(head: bytes) -> bool:
    """From how a file begins."""
    return b"tEXtSoftware\0safehold" in head
