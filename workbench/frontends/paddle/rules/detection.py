"""Ops of object detectors."""

import math

import torch
from torch import Tensor

from workbench.frontends.paddle.rules.table import Floats, Ints, rule


def _cells(x: Tensor) -> Tensor:
    """The column and row of each cell of a feature map, as [rows, columns, 2]."""
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape[2:])
    return torch.stack(torch.broadcast_tensors(columns, rows[:, None]), -1).to(x.dtype)


@rule("anchor_generator")
def anchor_generator(
    x: Tensor, *, anchor_sizes: Floats, aspect_ratios: Floats, variances: Floats, stride: Floats, offset: float
) -> tuple[Tensor, Tensor]:
    reaches = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        reaches += [[(size / stride[0] * width - 1) / 2, (size / stride[1] * height - 1) / 2] for size in anchor_sizes]
    step, reach, spread = (torch.tensor(each, device=x.device).to(x.dtype) for each in (stride, reaches, variances))
    centres = (_cells(x) * step + offset * (step - 1))[:, :, None]
    anchors = torch.cat([centres - reach, centres + reach], -1)
    return anchors, spread.expand_as(anchors)


@rule("yolo_box")
def yolo_box(
    x: Tensor,
    image_sizes: Tensor,
    *,
    anchors: Ints,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Tensor, Tensor]:
    """Boxes in pixels and class scores, both zero where the confidence is too low."""
    count = len(anchors) // 2
    raw = x[:, count * iou_aware :].unflatten(1, (count, -1)).movedim(2, -1)  # [batch, anchor, row, column, field]
    confidence = raw[..., 4:5].sigmoid()
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * x[:, :count, ..., None].sigmoid() ** iou_aware_factor
    image = image_sizes.flip(1).to(x.dtype)[:, None, None, None]
    cell = image / (_cells(x)[-1, -1] + 1)
    centre = (_cells(x) + raw[..., :2].sigmoid() * scale_x_y - (scale_x_y - 1) / 2) * cell
    priors = torch.tensor(anchors, device=x.device).reshape(count, 1, 1, 2)
    reach = raw[..., 2:4].exp() * priors * cell / (2 * downsample_ratio)
    near, far = centre - reach, centre + reach
    boxes = torch.cat([near.clamp_min(0), far.minimum(image - 1)] if clip_bbox else [near, far], -1)
    dropped = confidence < conf_thresh
    scores = confidence * raw[..., 5:].sigmoid()
    return torch.where(dropped, 0, boxes).flatten(1, 3), torch.where(dropped, 0, scores).flatten(1, 3)


@rule("roi_align")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_per_image: Tensor,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """A bin's average of bilinear samples is a weighted sum over rows, and then one over columns."""
    left, top, right, bottom = (boxes.float() * spatial_scale - 0.5 * aligned).unbind(1)
    height, width = (span if aligned else span.clamp_min(1) for span in (bottom - top, right - left))
    rows = _pixel_weights(top, height, pooled_height, x.shape[2], sampling_ratio).to(x.dtype)
    columns = _pixel_weights(left, width, pooled_width, x.shape[3], sampling_ratio).to(x.dtype)
    box, after = torch.arange(boxes.shape[0], device=x.device)[:, None], boxes_per_image.cumsum(0)
    in_image = (box < after) & (box >= after - boxes_per_image)
    rows = (rows[:, :, None] * in_image[:, None, :, None]).flatten(2)  # over the rows of all images
    strips = (rows @ x.transpose(1, 2).flatten(0, 1).flatten(1)).unflatten(2, (x.shape[1], x.shape[3]))
    return torch.unflatten(strips.flatten(1, 2) @ columns.transpose(1, 2), 1, (pooled_height, -1)).transpose(1, 2)


def _pixel_weights(start: Tensor, span: Tensor, bins: int, size: int, samples: int) -> Tensor:
    """How much each pixel of one axis counts, as [box, bin, pixel].

    Where a box's size decides the number of samples, they lie over half a pixel apart. So five reach any one pixel.
    """
    start, length = start[:, None, None, None], span[:, None, None, None] / bins
    count = torch.full_like(length, samples) if samples > 0 else length.ceil().clamp_min(0)
    gap = length / count.clamp_min(1)
    edge = start + length * torch.arange(bins, device=start.device)[:, None, None]
    pixel = torch.arange(size, device=start.device)[:, None]
    sample = torch.arange(samples if samples > 0 else 5, device=start.device)
    if samples <= 0:
        sample = sample + torch.where(count > 1, ((pixel - 1 - edge) / gap - 0.5).floor().clamp_min(0), 0)
    at = edge + (sample + 0.5) * gap
    share = (1 - (at.clamp(0, size - 1) - pixel).abs()).clamp_min(0)
    return (torch.where((sample < count) & (at >= -1) & (at <= size), share, 0) / count.clamp_min(1)).sum(-1)
