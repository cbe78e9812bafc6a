"""Evaluates layers in PyTorch by TensorRT's meaning, its limits included. GPU tests hold it to the real thing."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F

from workbench.errors import EngineError
from workbench.graph.program import HALVES, without_autocast
from workbench.network import host
from workbench.network.flavour import TOPK_LIMIT
from workbench.network.layers import HOST_LAYERS, Constant, Layer, Network

T = torch.Tensor
Meaning = TypeVar("Meaning", bound=Callable[..., Any])
Evaluate = Callable[[str, Sequence[T | None], Mapping[str, Any]], list[T]]
MEANINGS: dict[str, Callable[..., Any]] = {}
# These compute in float32 and round once. The rest only move or compare values.
ARITHMETIC = {"ElementWise", "Unary", "Activation", "Reduce", "Cumulative", "SoftMax", "MatrixMultiply", "Pooling"}
ARITHMETIC |= {"Convolution", "Deconvolution", "Normalization", "Resize", "GridSample"}
_LARGEST = torch.finfo(torch.float32).max


def run(
    network: Network, inputs: Mapping[str, T], device: torch.device | str = "cpu", by: Evaluate | None = None
) -> dict[str, T]:
    """The network's outputs by name. `by` takes the place of `evaluate`."""
    wanted = {value.name for value in network.outputs.values()}
    found = {name: inputs[name].to(device, value.dtype) for name, value in network.inputs.items() if name in wanted}
    for layer, results in walk(network, inputs, device, by):
        found |= {v.name: result for v, result in zip(layer.outputs, results, strict=True) if v.name in wanted}
    return {name: found[value.name] for name, value in network.outputs.items()}


def walk(
    network: Network, inputs: Mapping[str, T], device: torch.device | str, by: Evaluate | None = None
) -> Iterator[tuple[Layer, list[T]]]:
    """Each layer with its results. A tensor is dropped after its last use."""
    values = {name: inputs[name].detach().to(device, value.dtype) for name, value in network.inputs.items()}
    uses = Counter(value.name for layer in network.layers for value in layer.operands)
    for layer in network.layers:
        given: list[Any] = [None if value is None else values[value.name] for value in layer.inputs]
        if layer.type in HOST_LAYERS:
            results = host.run(layer, given, torch.device(device))
        else:
            try:
                results = [result.to(device) for result in (by or evaluate)(layer.type, given, layer.attributes)]
            except (NotImplementedError, TypeError) as error:
                raise EngineError(f"The emulator does not know layer {layer.name}, {layer}: {error}") from error
            except (IndexError, RuntimeError) as error:
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                raise EngineError(f"Layer {layer.name}, {layer}, cannot run on these inputs: {error}") from error
        for value in layer.operands:
            uses[value.name] -= 1
            if not uses[value.name]:
                del values[value.name]
        values |= {v.name: result for v, result in zip(layer.outputs, results, strict=True) if uses[v.name]}
        yield layer, results


def evaluate(kind: str, inputs: Sequence[T | None], attributes: Mapping[str, Any]) -> list[T]:
    """One layer's results."""
    half = next((x.dtype for x in inputs if x is not None and x.dtype in HALVES), None)
    if half and kind in ARITHMETIC:
        wide = evaluate(kind, [x.float() if x is not None and x.dtype is half else x for x in inputs], attributes)
        return [x.to(half) if x.is_floating_point() else x for x in wide]
    with without_autocast():
        results = MEANINGS[kind](*inputs, **attributes)
    return [results] if isinstance(results, T) else list(results)


def meaning(kind: str) -> Callable[[Meaning], Meaning]:
    def register(function: Meaning) -> Meaning:
        MEANINGS[kind] = function
        return function

    return register


def _known(setting: Any, *known: Any) -> None:
    """A user's converter may set what no built-in one does, and a guess at its meaning would be a wrong result."""
    if setting not in known:
        raise NotImplementedError(f"it has no meaning for {setting}, only for {', '.join(map(str, known))}")


@meaning("Constant")
def _constant(weights: Constant, values: str = "") -> T:
    return weights.tensor


@meaning("Shape")
def _shape(x: T) -> T:
    return torch.tensor(x.shape, dtype=torch.int64)


@meaning("Cast")
def _cast(x: T, to_type: torch.dtype) -> T:
    if x.is_floating_point() and to_type is torch.int32:  # it saturates
        return x.double().nan_to_num(0).clamp(-(2**31), 2**31 - 1).to(to_type)
    return x.to(to_type)


def _without_nan(x: T, op: str) -> T:
    """A maximum or minimum may keep a NaN or drop it. Dropping it shows up the converters that rely on one."""
    if op not in ("MAX", "MIN") or not x.is_floating_point():
        return x
    return x.masked_fill(x.isnan(), -torch.inf if op == "MAX" else torch.inf)


def _divide(a: T, b: T) -> T:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _floor_divide(a: T, b: T) -> T:
    return (a / b).floor() if a.is_floating_point() else a // b


_ELEMENTWISE: dict[str, Callable[[T, T], T]] = {
    "SUM": torch.add,
    "SUB": torch.sub,
    "PROD": torch.mul,
    "DIV": _divide,
    "FLOOR_DIV": _floor_divide,
    "POW": lambda a, b: _cast(a.float() ** b.float(), a.dtype),  # integers too pass through float32
    "MAX": torch.fmax,
    "MIN": torch.fmin,
    "AND": torch.logical_and,
    "OR": torch.logical_or,
    "XOR": torch.logical_xor,
    "EQUAL": torch.eq,
    "GREATER": torch.gt,
    "LESS": torch.lt,
}


@meaning("ElementWise")
def _elementwise(a: T, b: T, op: str) -> T:
    return _ELEMENTWISE[op](a, b)


@meaning("Unary")
def _unary(x: T, op: str) -> Any:
    if op == "SIGN" and x.is_floating_point():
        return x.where(x.isnan(), x.sign())
    return getattr(torch, {"RECIP": "reciprocal", "NOT": "logical_not"}.get(op, op.lower()))(x)


# The defaults of `alpha` and `beta` are TensorRT's.
_ACTIVATIONS: dict[str, Callable[..., T]] = {
    "RELU": lambda x, **_: x.relu(),
    "SIGMOID": lambda x, **_: x.sigmoid(),
    "TANH": lambda x, **_: x.tanh(),
    "SOFTSIGN": lambda x, **_: F.softsign(x),
    "GELU_ERF": lambda x, **_: F.gelu(x),
    "GELU_TANH": lambda x, **_: F.gelu(x, approximate="tanh"),
    "LEAKY_RELU": lambda x, alpha=0.01, **_: F.leaky_relu(x, alpha),
    "ELU": lambda x, alpha=1.0, **_: F.elu(x, alpha),
    "THRESHOLDED_RELU": lambda x, alpha=1.0, **_: x.where(x > alpha, 0),
    "SELU": lambda x, alpha=1.6732632, beta=1.050701: beta * F.elu(x, alpha),
    "SOFTPLUS": lambda x, alpha=1.0, beta=1.0: alpha * F.softplus(beta * x),
    "SCALED_TANH": lambda x, alpha=1.0, beta=1.0: alpha * (beta * x).tanh(),
    "HARD_SIGMOID": lambda x, alpha=0.2, beta=0.5: _without_nan(alpha * x + beta, "MAX").clamp(0, 1),
    "CLIP": lambda x, alpha=-_LARGEST, beta=_LARGEST: _without_nan(x, "MAX").clamp(max=beta).clamp(min=alpha),
}


@meaning("Activation")
def _activation(x: T, type: str, **parameters: float) -> T:
    return _ACTIVATIONS[type](x, **parameters)


@meaning("Select")
def _select(condition: T, a: T, b: T) -> T:
    return torch.where(condition, a, b)


@meaning("Shuffle")
def _shuffle(
    x: T,
    dims: T | None = None,
    *,
    first_transpose: Sequence[int] | None = None,
    reshape_dims: Sequence[int] | None = None,
    zero_is_placeholder: bool = True,
) -> T:
    x = x if first_transpose is None else x.permute(*first_transpose)
    shape = reshape_dims if dims is None else dims.tolist()
    if shape is None:
        return x
    return x.reshape([x.shape[axis] if size == 0 and zero_is_placeholder else size for axis, size in enumerate(shape)])


@meaning("Slice")
def _slice(x: T, *inputs: T | None, mode: str, **fixed: Sequence[int]) -> T:
    parts = zip(("start", "shape", "stride"), inputs, strict=False)
    windows = list(zip(*(fixed[name] if given is None else given.tolist() for name, given in parts), strict=True))
    if any(count == 0 for _, count, _ in windows):
        return x.new_empty([count for _, count, _ in windows])
    for axis, (start, count, stride) in enumerate(windows):
        size, last = x.shape[axis], start + (count - 1) * stride
        inside = min(start, last) >= 0 and max(start, last) < size
        if inside and stride >= 0:
            x = x[(slice(None),) * axis + (slice(start, last + 1, stride or 1),)]
            x = x.expand(*x.shape[:axis], count, *x.shape[axis + 1 :])
            continue
        index = start + stride * torch.arange(count, device=x.device)
        if mode == "WRAP":
            index %= size
        elif mode == "CLAMP":
            index = index.clamp(0, size - 1)
        elif mode == "REFLECT":
            index = size - 1 - (index % max(2 * size - 2, 1) - (size - 1)).abs()
        elif mode == "FILL":
            fill: Any = inputs[3]
            x = torch.cat([x, fill.expand(*x.shape[:axis], 1, *x.shape[axis + 1 :])], axis)
            index = index.where((index >= 0) & (index < size), size)
        elif not inside:
            raise IndexError(f"it reads {start} to {last} of an axis of {size}")
        x = x.index_select(axis, index)
    return x


@meaning("Concatenation")
def _concatenation(*parts: T, axis: int) -> T:
    return torch.cat(parts, axis)


def _inside(index: T, size: int) -> T:
    """TensorRT leaves the result open for an index outside its axis, and on a GPU PyTorch would abort."""
    if ((index < 0) | (index >= size)).any():
        raise IndexError(f"an index lies outside an axis of {size}")
    return index.long()


@meaning("Gather")
def _gather(x: T, index: T, mode: str, axis: int) -> T:
    _known(mode, "DEFAULT", "ELEMENT")
    index = _inside(index, x.shape[axis])
    if mode == "ELEMENT":
        return x.gather(axis, index)
    return x.index_select(axis, index.flatten()).reshape((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


@meaning("Scatter")
def _scatter(x: T, index: T, values: T, mode: str, axis: int = 0) -> T:
    if mode == "ELEMENT":
        return x.scatter(axis, _inside(index, x.shape[axis]), values)
    return x.index_put(
        tuple(_inside(part, size) for part, size in zip(index.unbind(-1), x.shape, strict=False)), values
    )


@meaning("Reduce")
def _reduce(x: T, op: str, axes: Sequence[int], keep_dims: bool) -> T:
    if op in ("MAX", "MIN") and any(x.shape[axis] == 0 for axis in axes):
        info = None if x.is_floating_point() else torch.iinfo(x.dtype)
        identity = {"MAX": info.min if info else -torch.inf, "MIN": info.max if info else torch.inf}[op]
        return torch.full_like(x.sum(tuple(axes), keep_dims), identity, dtype=x.dtype)
    if op == "PROD":
        for axis in sorted(axes, reverse=True):
            x = x.prod(axis, keep_dims, dtype=x.dtype)
        return x
    functions: dict[str, Callable[..., T]] = {"SUM": torch.sum, "AVG": torch.mean, "MAX": torch.amax, "MIN": torch.amin}
    return functions[op](_without_nan(x, op), tuple(axes), keep_dims).to(x.dtype)


@meaning("TopK")
def _top_k(
    x: T, count: T | None = None, *, op: str, axes: Sequence[int], k: int = 1, indices_type: torch.dtype = torch.int32
) -> tuple[T, T]:
    [axis], k = axes, k if count is None else int(count)
    if k > min(TOPK_LIMIT, x.shape[axis]):
        raise IndexError(f"k is {k}, for an axis of {x.shape[axis]} and a limit of {TOPK_LIMIT}")
    if not x.numel() or not k:
        raise IndexError("on a GPU it reads outside its memory when there is nothing to rank")
    # TensorRT promises no place for NaN. Ranking it lowest, unlike PyTorch, shows up converters that rely on one.
    key = x.masked_fill(x.isnan(), -torch.inf) if x.is_floating_point() else x
    indices = key.argsort(dim=axis, descending=op == "MAX", stable=True).narrow(axis, 0, k)
    return x.gather(axis, indices), indices.to(indices_type)


@meaning("Cumulative")
def _cumulative(x: T, dim: T, op: str, exclusive: bool, reverse: bool) -> T:
    axis = int(dim)
    if reverse:
        return _cumulative(x.flip(axis), dim, op, exclusive, False).flip(axis)
    if exclusive and x.shape[axis]:
        x = x.roll(1, axis).index_fill(axis, torch.tensor(0, device=x.device), 0)
    return x.cumsum(axis, dtype=x.dtype)


@meaning("SoftMax")
def _softmax(x: T, axes: Sequence[int]) -> T:
    return x.softmax(axes[0])


@meaning("Fill")
def _fill(shape: T, start: T, step: T, operation: str, to_type: torch.dtype) -> T:
    _known(operation, "LINSPACE")
    return start + step * torch.arange(int(shape), dtype=to_type, device=step.device)


@meaning("MatrixMultiply")
def _matrix_multiply(a: T, b: T, op0: str, op1: str) -> T:
    for op in (op0, op1):
        _known(op, "NONE", "TRANSPOSE")
    return (a.mT if op0 == "TRANSPOSE" else a) @ (b.mT if op1 == "TRANSPOSE" else b)


def _convolve(
    is_transposed: bool,
    x: T,
    kernel: T,
    bias: T | None = None,
    *,
    num_output_maps: int,
    kernel_size_nd: Sequence[int],
    num_groups: int,
    stride_nd: Sequence[int],
    dilation_nd: Sequence[int],
    pre_padding: Sequence[int],
    post_padding: Sequence[int],
) -> T:
    """A convolution pads its input, and a transposed one crops its result."""
    margins = [amount for pair in zip(pre_padding[::-1], post_padding[::-1], strict=True) for amount in pair]
    x, zeros = x if is_transposed else F.pad(x, margins), [0] * (x.ndim - 2)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        y = torch.convolution(x, kernel, bias, stride_nd, zeros, dilation_nd, is_transposed, zeros, num_groups)
    return F.pad(y, [-amount for amount in margins]) if is_transposed else y


meaning("Convolution")(functools.partial(_convolve, False))
meaning("Deconvolution")(functools.partial(_convolve, True))


@meaning("Pooling")
def _pooling(
    x: T,
    type: str,
    window_size_nd: Sequence[int],
    stride_nd: Sequence[int],
    padding_nd: Sequence[int],
    average_count_excludes_padding: bool,
) -> Any:
    _known(type, "MAX", "AVERAGE")
    window = window_size_nd, stride_nd, padding_nd
    if type == "MAX":
        return getattr(F, f"max_pool{x.ndim - 2}d")(_without_nan(x, type), *window)
    return getattr(F, f"avg_pool{x.ndim - 2}d")(x, *window, count_include_pad=not average_count_excludes_padding)


@meaning("Normalization")
def _normalization(x: T, scale: T, shift: T, axes: Sequence[int], epsilon: float) -> T:
    _known(tuple(axes), tuple(range(axes[0], x.ndim)))
    return F.layer_norm(x, x.shape[axes[0] :], eps=epsilon) * scale + shift


@meaning("Resize")
def _resize(
    x: T, sizes: T | None = None, *, resize_mode: str, coordinate_transformation: str, shape: Sequence[int] = ()
) -> T:
    _known(resize_mode, "NEAREST", "LINEAR")
    for axis, new in enumerate(shape if sizes is None else sizes.tolist()):
        if (old := x.shape[axis]) == new:
            continue
        index = torch.arange(new, device=x.device, dtype=torch.float64)
        position = {
            "ASYMMETRIC": index * old / new,
            "HALF_PIXEL": (index + 0.5) * old / new - 0.5,
            "ALIGN_CORNERS": index * (old - 1) / max(new - 1, 1),
        }[coordinate_transformation].clamp(0, old - 1)
        below = x.index_select(axis, position.long())
        if resize_mode == "LINEAR":
            weight = position.frac().to(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
            below = below * (1 - weight) + x.index_select(axis, (position.long() + 1).clamp(max=old - 1)) * weight
        x = below
    return x


@meaning("GridSample")
def _grid_sample(x: T, grid: T, interpolation_mode: str, align_corners: bool, sample_mode: str) -> T:
    mode = {"NEAREST": "nearest", "LINEAR": "bilinear", "CUBIC": "bicubic"}[interpolation_mode]
    padding = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}[sample_mode]
    return F.grid_sample(x, grid, mode, padding, align_corners)
