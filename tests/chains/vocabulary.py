"""The statements that random chains are made of. Each is an f-string, which `chain.Choices` fills in.

`x` is the operand, `y` an earlier value and `mask` a boolean one. One that does not fit its operands is drawn again.
"""

# These only move values, so exact operands give exact results.
MOVES = [
    "{x}.transpose({axis()}, {axis()})",
    "{x}.movedim({axis()}, {axis()}).contiguous()",
    "{x}.flatten({pick(0, 1, -2)}, {pick(1, -1, -2)})",
    "{x}.unflatten({axis()}, ({pick(2, 3, 4)}, -1))",
    "{x}.unsqueeze({axis()})",
    "{x}.select({axis()}, {pick(0, 1, -1)})",
    "{x}.narrow({axis()}, {pick(0, 1, 2)}, {pick(1, 1, 2, 3)})",
    "{x}[{pick('..., ', ':, ', '')}{pick('1:', ':-1', '::2', '1::2', '-1:')}]",
    "{x}.chunk({pick(2, 3)}, {axis()})[{pick(0, 1)}]",
    "{x}.flip({axis()})",
    "{x}.roll({pick(-3, 1, 2)}, {axis()})",
    "{x}.repeat_interleave({pick(2, 3)}, {axis()})",
    "{x}[..., None].expand(*{x}.shape, {pick(2, 3, 8)})",
    "{x}.index_select({axis()}, {indices(2, pick(1, 3, 8))})",
    "{x}.gather(-1, {indices(width, *shape)})",
    "{x}.unfold({axis()}, {pick(2, 3)}, {pick(1, 2)})",
    "{x}.{pick('tril', 'triu')}({pick(-1, 0, 1)})",
    "{x}.diagonal({pick(0, 1)}, -2, -1)",
    "torch.cat([{x}, {y}], {axis()})",
    "torch.stack([{x}, {y}], {axis()})",
    "torch.cat([-{x}[..., {width // 2}:], {x}[..., :{width // 2}]], -1)",
    "torch.where({mask}, {x}, {y})",
    "{x}.masked_fill({mask}, {pick(0, -2)})",
    "{x}.slice_scatter({y}[..., :1], -1, {pick(0, 1)}, {pick(1, 2)})",
    "F.pad({x}, {pick((1, 2), (0, 1), (1, 1, 2, 0), (-1, 1))}, value={pick(0, 1)})",
    "F.pad({x}, {pick((1, 1), (1, 0, 1, 1))}, '{pick('reflect', 'replicate', 'circular')}')",
    "F.{pick('pixel_shuffle', 'pixel_unshuffle')}({x}, 2)",
    "F.interpolate({x}, scale_factor={pick(2, 0.5, 1.5)})",
    "F.max_pool{planes}d({x}, {pick(2, 3)}, {pick(1, 2)}, {pick(0, 1)}, ceil_mode={pick(False, True)})",
    "{x}.{pick('amax', 'amin')}({axis()}, {pick(False, True)})",
    "{x}.topk({pick(1, 2, 5)}, {axis()}).values",
    "{x}.sort({axis()}).values",
    "{x}.{pick('relu()', 'abs()', 'neg()', 'clamp(-1, 1)')}",
    "torch.{pick('maximum', 'minimum')}({x}, {y})",
]

# The least change in an operand can change these by much, so they are given only exact ones.
JUMPS = [
    "{x}.{pick('floor', 'round', 'sign', 'trunc')}()",
    "{x}.{pick('argmax', 'argmin')}({axis()}, True).to({x}.dtype)",
    "{x}.argsort(dim={axis()}, stable=True).remainder(7).to({x}.dtype)",
    "{y}.gather(-1, {x}.argmax(-1, True))",
    "({x} > {y}).{pick('sum', 'any', 'all', 'cumsum')}({axis()}).remainder(5).to({x}.dtype)",
    "({x} * 8).{pick('int', 'long')}().{pick('remainder', 'floor_divide', 'bitwise_and')}({pick(3, 4)}).to({x}.dtype)",
]

PRODUCTS = [
    "F.linear({x}, {weight(n, width)}, {weight(n)})",
    "F.linear({x}, {weight(n, width)}, {pick(None, weight(n))})",
    "F.linear({x}, {weight(width, width)}, {weight(width)})",
    "F.linear({x}, {weight(width, width)}, {y}.flatten(0, -2)[0])",
    "torch.addmm({y}, {x}, {weight(width, width)}, alpha={pick(1, 0.5)})",
    "torch.baddbmm({pick(weight(1), weight(shape[1]))}, {x}, {y}.mT, alpha={pick(1, width**-0.5)})",
    "{x} @ {weight(width)}",
    "{weight(n, shape[-2])} @ {x}",
    "{x} @ {y}.mT * {width**-0.5}",
    "{x}.mT @ {y}",
    "F.scaled_dot_product_attention({x}, {y}, {y}, is_causal={pick(False, True)})",
    "F.scaled_dot_product_attention({x}, {y}, {x}, {weight(shape[-2], shape[-2])})",
    "F.conv{planes}d({x}, {weight(n, channels, *kernel)}, {pick(None, weight(n))}, {pick(1, 1, 2)}, {pick(0, 1)})",
    "F.conv{planes}d({x}, {weight(channels, channels, *kernel)}, {weight(channels)}, 1, 'same', {pick(1, 2)})",
    "F.conv{planes}d({x}, {weight(channels, 1, *kernel)}, None, {pick(1, 2)}, {kernel[0] // 2}, 1, {channels})",
    "F.conv_transpose{planes}d({x}, {weight(channels, n, *kernel)}, {weight(n)}, {pick(1, 2)}, {pick(0, 1)})",
]

CASTS = [
    "{x}.to(torch.{pick('float32', 'float16', 'bfloat16')})",
    "{x}.to(torch.{pick('float32', 'float16', 'bfloat16')}).to({x}.dtype)",
]

ARITHMETIC = [
    "{x} {pick('+', '-', '*')} {y}",
    "{x} + {y}",
    "{x} {pick('+', '*')} {weight(width)}",
    "{x} {pick('+', '*', '/')} {pick(0.3, 2, -1.5)}",
    "{x} / ({y}.abs() + 1)",
    "{x} {pick('-', '*')} {y}.{pick('mean', 'amax', 'sum')}({axis()}, True)",
    "{x} {pick('-', '*')} {y}.narrow({axis()}, {pick(0, 1)}, 1)",
    "F.{pick('gelu', 'silu', 'relu', 'leaky_relu', 'elu', 'hardswish', 'softplus', 'mish')}({x})",
    "{x}.{pick('sigmoid()', 'tanh()', 'square()', 'cos()', 'abs().sqrt()', 'tanh().exp()')}",
    "F.glu({x}, {axis()})",
    "{x}.{pick('sum', 'mean', 'logsumexp')}({pick(axis(), (axis(), axis()))}, {pick(False, True)})",
    "{x}.{pick('std', 'var', 'norm')}(dim={axis()}, keepdim={pick(False, True)})",
    "{x}.{pick('softmax', 'softmax', 'log_softmax', 'cumsum')}({axis()})",
    "F.normalize({x}, dim={axis()})",
    "F.layer_norm({x}, [{width}], {weight(width)}, {weight(width)})",
    "F.rms_norm({x}, [{width}], {weight(width)}, 1e-5)",
    "F.group_norm({x}, {pick(1, 2, channels)}, {weight(channels)}, {weight(channels)})",
    "F.batch_norm({x}, {weight(channels)}, {weight(channels)}.abs() + 1, {weight(channels)}, {weight(channels)})",
    "F.avg_pool{planes}d({x}, {pick(2, 3)}, {pick(1, 2)}, {pick(0, 1)}, {pick(False, True)}, {pick(False, True)})",
    "F.adaptive_avg_pool{planes}d({x}, {pick(1, 2, 3)})",
    "F.interpolate({x}, scale_factor={pick(2, 0.5, 1.5)}, mode='{pick('bilinear', 'bicubic', 'linear')}')",
    "{x}.index_add(-1, {indices(width, width)}, {y})",
]

# One op reads a tensor at several positions.
REREADS = [
    "{x} {pick('+', '-', '*')} {x}.{pick('flip(', 'roll(1, ', 'roll(-2, ')}{axis()})",
    "{x} {pick('+', '-', '*')} {x}.transpose({axis()}, {axis()})",
    "{x} {pick('+', '-', '*')} {x}.narrow({axis()}, {pick(0, 0, 1, -1)}, 1)",
    "{x} {pick('+', '-', '*')} {x}.select({axis()}, 0).unsqueeze({axis()})",
    "{x} {pick('+', '-', '*')} {x}.unsqueeze({axis()})",
    "{x} {pick('+', '-', '*')} {x}.gather(-1, {indices(width, *shape)})",
    "{x} {pick('+', '-', '*')} {x}.index_select(-1, {indices(width, width)})",
    "{x} {pick('+', '-', '*')} {x}.{pick('mean', 'amax', 'sum')}({axis()}).unsqueeze({axis()})",
    "{x} {pick('+', '-', '*')} {x}.reshape({x}.shape[::-1]).permute({list(range(len(shape)))[::-1]})",
    "{x} {pick('+', '-', '*')} F.pad({x}, {pick((1, -1), (-1, 1), (0, 0, 1, -1), (0, 0, -1, 1))})",
    "{x} {pick('+', '-', '*')} torch.cat([-{x}[..., {width // 2}:], {x}[..., :{width // 2}]], -1)",
    "{x} {pick('+', '-', '*')} torch.stack([-{x}[..., 1::2], {x}[..., ::2]], -1).flatten(-2)",
    "{x}.unsqueeze({axis()}) {pick('+', '-', '*')} {x}.unsqueeze({axis()})",
    "{x}[{pick('..., ', ':, ', '')}:-1].diff(dim={axis()})",
    "{x} {pick('+', '*')} {weight(*(pick(5, 8, 40) if size == 1 else 1 for size in shape))}",
    "{x}.expand({[pick(5, 8) if size == 1 else -1 for size in shape]}) {pick('+', '*')} {weight(1)}",
    "{x}.diff({pick(1, 2)}, {axis()})",
    "torch.{pick('cat', 'stack')}([{x}, {x}{pick('', '.neg()', '.cos()')}], {axis()})",
]

# Each with how often it is drawn from.
FAMILIES = [(MOVES, 7), (JUMPS, 1), (PRODUCTS, 7), (CASTS, 1), (ARITHMETIC, 7), (REREADS, 4)]
