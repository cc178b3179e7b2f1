"""What all pictures share: the figure, plain text, and images made fit to show."""

from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from shallowfast._support.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Labels are the user's data: "$5 to $10" is not a formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MAX_LABEL_LENGTH = 32


def new_figure(width: float, height: float) -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("Pictures need matplotlib: pip install matplotlib") from error
    return Figure((width, height), dpi=120, layout="constrained")


def label_text(label: object) -> str:
    text = printable(" ".join(str(label).split()))
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def show(axes: "Axes", values: np.ndarray, title: str = "", **style: Any) -> Any:
    """Draw an array without axes. Signals are stretched, so that they can be seen."""
    axes.set_axis_off()
    axes.set_title(title, fontsize=10, **PLAIN)
    is_thin = max(values.shape[:2]) > 16 * min(values.shape[:2])
    return axes.imshow(values, aspect="auto" if is_thin else "equal", **style)


def show_image(axes: "Axes", pixels: np.ndarray, title: str = "") -> None:
    """Draw ``(H, W, channels)`` on any scale: three channels as colour, others as their mean."""
    values = pixels.astype(np.float32)
    values = values if values.shape[2] == 3 else values.mean(axis=2)
    values = (values - values.min()) / (np.ptp(values) or 1)
    show(axes, values, title, cmap="gray", vmin=0, vmax=1)


def as_picture(pixels: np.ndarray) -> Image.Image:
    """Return ``(H, W, channels)`` as RGB. Any type but 8 bits is stretched to black and white."""
    values = pixels if pixels.shape[2] == 3 else pixels.mean(axis=2, dtype=np.float32)
    if pixels.dtype != np.uint8:
        values = values.astype(np.float32) - np.float32(values.min())
        values *= 255 / (values.max() or 1)
    return Image.fromarray(values.astype(np.uint8)).convert("RGB")


def centred_colours(values: np.ndarray) -> dict[str, Any]:
    """Red for positive and blue for negative, on a scale that a few outliers do not set."""
    magnitudes = np.abs(values[values != 0])
    limit = np.quantile(magnitudes, 0.99) if magnitudes.size else 1
    return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
