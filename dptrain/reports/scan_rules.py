"""For the model card: how a scan of more than 8 bits becomes the bytes that the model takes."""

from dptrain.data.images.decoding_images import BY_FILE, EACH, FULL

_VALUES = (
    "A scan's values are those after DICOM's rescaling or modality table, turned over if its photometric tag "
    "makes the lowest white."
)
_FORMATS = (
    "through its DICOM window tags, or else from 0 to its format's highest value, which is 1 for floats"
)
_OWN_RANGE = "from its own lowest to its highest value, less a thousandth of the pixels at each end"
_BY_WORD = {
    EACH: _OWN_RANGE,
    FULL: _FORMATS,
    BY_FILE: f"{_FORMATS}. One that is signed or stays below a quarter of that is shown {_OWN_RANGE}",
}


def scan_rule(window: list[float] | str) -> str:
    """The paragraph for a run with this `Pixels.window`."""
    if isinstance(window, str):
        return f"Before it is resized, a scan of more than 8 bits is shown {_BY_WORD[window]}. {_VALUES}"
    low, high = window
    return (
        f"Before it is resized, a scan of more than 8 bits goes through the window from {low!r} to {high!r}: "
        f"`np.clip((values - ({low!r})) * 255 / {high - low!r}, 0, 255).round().astype(np.uint8)`. {_VALUES}"
    )
