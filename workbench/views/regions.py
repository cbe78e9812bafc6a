"""What the regions pane asks of a live conversion. extensions/src/view/regions/source.ts is the other half."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

import numpy as np

_PICTURE_SIDE = 512
_SMALLEST_PICTURE = 16


def layout(conversion: Any) -> dict[str, Any]:
    """The shape of each tensor that the inputs reach, and the example inputs that are images."""
    examples = conversion.program.examples
    reached = conversion.affected(dict.fromkeys(examples, ...))
    return {
        "shapes": {name: region.tensor_shape for name, region in reached.items()},
        "pictures": {name: _picture(x) for name, x in examples.items() if _is_image(x)},
    }


def answer(conversion: Any, name: str, box: list[list[int]], shown: list[str], follow: bool) -> dict[str, Any]:
    """All that a tile needs and affects by name, with the masks of the `shown` tensors."""
    index = tuple(slice(*span) for span in box)
    needs, affects = (query(name, index, follow=follow) for query in (conversion.region, conversion.affected))
    masks = {each: side[each].compact for side in (needs, affects) for each in shown if each in side}
    return {
        "needs": list(needs),
        "affects": list(affects),
        "masks": {
            each: {"shape": mask.shape, "bits": _text(np.packbits(mask).tobytes())} for each, mask in masks.items()
        },
        "notes": list(dict.fromkeys(needs.notes + affects.notes)),
    }


def _is_image(x: Any) -> bool:
    return bool(
        x.ndim in (3, 4)
        and x.shape[-3] in (1, 3)
        and min(x.shape[-2:]) >= _SMALLEST_PICTURE
        and x.numel()
        and (x.ndim == 4 or x.shape[0] == 3)
    )


def _picture(x: Any) -> str:
    """The batch's first image, stretched to the full range, as a PNG."""
    from matplotlib.image import imsave

    step = math.ceil(max(x.shape[-2:]) / _PICTURE_SIDE)
    pixels = x.detach().reshape(-1, *x.shape[-3:])[0, :, ::step, ::step].float().nan_to_num(0, 0, 0).cpu()
    pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-30)
    imsave(buffer := io.BytesIO(), pixels.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy(), format="png")
    return _text(buffer.getvalue())


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
