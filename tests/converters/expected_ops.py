"""The ops that users of any PyTorch-to-TensorRT converter count on, each with a call that a test converts."""

import torch

_RANDOM = "An engine cannot draw from PyTorch's generator. Pass the numbers in, or use `fallback=True`."
REFUSED = {"aten.rand": _RANDOM, "aten.randn": _RANDOM, "aten.randperm": _RANDOM}


def tensors():
    """The letters that stand for tensors in `CALLS`."""
    x = torch.rand(2, 4, 6, 8) * 0.9 + 0.05
    return {
        "X": x,
        "L": x[0].clone(),  # a line of signals, or an image with no batch
        "M": torch.randn(4, 4),
        "V": torch.rand(4) + 1,
        "W": torch.randn(3, 4, 2, 2),
        "U": x[None].clone(),  # a volume
        "G": torch.rand(2, 3, 3, 2) * 2 - 1,
        "Q": torch.randn(2, 4, 4),
        "T": torch.randn(2, 3),
        "I": torch.tensor([2, 0, 3, 1]),
        "J": torch.tensor([[2, 0, 3, 1]]),
        "O": torch.tensor([0, 3]),
        "B": torch.tensor([True, False, True, False]),
    }


# Op names, with the overload unless it is "default", and their arguments.
CALLS = [
    ("abs acos asin asinh atan atanh ceil clone cos cosh detach elu erf exp expm1 floor gelu hardsigmoid", ["X"]),
    ("hardtanh isinf isnan leaky_relu log log10 log1p log2 logical_not max mean min neg prod reciprocal relu", ["M"]),
    ("any argmax argmin diagonal nonzero round sigmoid sign sin sinh softplus sort sum tan tanh trunc _to_copy", ["M"]),
    ("acosh rsqrt sqrt sym_numel", ["V"]),
    ("add.Tensor sub.Tensor mul.Tensor div.Tensor remainder.Tensor fmod.Tensor floor_divide atan2 copy", ["M", "V"]),
    ("eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor maximum minimum pow.Tensor_Tensor", ["M", "V"]),
    ("clamp.Tensor clip.Tensor logical_and logical_or logical_xor _prelu_kernel mv", ["M", "V"]),
    ("add.Scalar sub.Scalar mul.Scalar div.Scalar remainder.Scalar fmod.Scalar floor_divide.Scalar", ["M", 0.3]),
    ("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar pow.Tensor_Scalar clamp clip", ["X", 0.3]),
    ("pow.Scalar", [3, "M"]),
    ("div.Tensor_mode", ["M", "V", {"rounding_mode": "floor"}]),
    ("div.Scalar_mode", ["M", 0.3, {"rounding_mode": "trunc"}]),
    ("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor", ["I", "J"]),
    ("bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar", ["I", 6]),
    ("bitwise_and.Scalar_Tensor bitwise_or.Scalar_Tensor bitwise_xor.Scalar_Tensor", [-3, "I"]),
    ("bitwise_not", ["I"]),
    ("where.self", ["B", "M", "V"]),
    ("amax amin any.dims mean.dim sum.dim_IntList flip squeeze.dims", ["X", [1, -1]]),
    ("any.dim max.dim min.dim prod.dim_int cumsum squeeze.dim unsqueeze sym_size.int topk split.Tensor", ["X", 2]),
    ("pixel_shuffle pixel_unshuffle", ["X", 2]),
    ("_softmax", ["X", 1, False]),
    ("view reshape _reshape_copy", ["M", [2, -1]]),
    ("repeat tile expand", ["V", [2, 4]]),
    ("permute", ["L", [2, 0, 1]]),
    ("roll", ["M", [3]]),
    ("split.sizes split_with_sizes", ["M", [1, 3]]),
    ("select.int slice.Tensor", ["X", 1, -2]),
    ("slice_scatter", ["M", "M", 1]),
    ("as_strided", ["M", [3, 2], [1, 5], 2]),
    ("cat", [["M", "M"], 1]),
    ("mm matmul linear", ["M", "M"]),
    ("addmm", ["V", "M", "M"]),
    ("bmm", ["Q", "Q"]),
    ("dot", ["V", "V"]),
    ("linalg_cross", ["T", "T"]),
    ("_cdist_forward", ["M", "M", 2.0, None]),
    ("_pdist_forward", ["M", 1.0]),
    ("convolution", ["X", "W", None, [1, 2], [1, 0], [1, 1], False, [0, 0], 1]),
    ("scaled_dot_product_attention", ["X", "X", "X"]),
    ("pad constant_pad_nd _pad_circular reflection_pad1d replication_pad1d", ["L", [1, 2]]),
    ("reflection_pad2d replication_pad2d", ["X", [1, 2, 3, 0]]),
    ("reflection_pad3d replication_pad3d", ["U", [1, 2, 3, 0, 1, 1]]),
    ("avg_pool1d max_pool1d adaptive_avg_pool1d", ["L", [3]]),
    ("avg_pool2d max_pool2d adaptive_avg_pool2d _adaptive_avg_pool2d", ["X", [4, 3]]),
    ("avg_pool3d max_pool3d adaptive_avg_pool3d _adaptive_avg_pool3d", ["U", [2, 4, 3]]),
    ("upsample_nearest1d.vec", ["L", None, [1.7]]),
    ("upsample_nearest2d.vec", ["X", [9, 5], None]),
    ("upsample_nearest3d.vec", ["U", None, [2.0, 2.0, 2.0]]),
    ("upsample_linear1d.vec", ["L", [5], True, None]),
    ("upsample_bilinear2d.vec upsample_bicubic2d.vec", ["X", None, False, [1.3, 0.6]]),
    ("upsample_trilinear3d.vec", ["U", [5, 7, 3], False, None]),
    ("grid_sampler grid_sampler_2d", ["X", "G", 0, 0, False]),
    ("batch_norm", ["X", "V", "V", "V", "V", False, 0.1, 1e-5, False]),
    ("native_batch_norm", ["X", "V", "V", "V", "V", False, 0.1, 1e-5]),
    ("_native_batch_norm_legit_no_training", ["X", "V", "V", "V", "V", 0.1, 1e-5]),
    ("_native_batch_norm_legit.no_stats", ["X", "V", None, True, 0.1, 1e-5]),
    ("native_layer_norm", ["M", [4], "V", "V", 1e-5]),
    ("native_group_norm", ["X", "V", "V", 2, 4, 48, 2, 1e-5]),
    ("native_dropout", ["X", 0.5, False]),
    ("embedding", ["M", "J"]),
    ("embedding_bag _embedding_bag", ["M", "I", "O"]),
    ("index_select", ["M", 1, "I"]),
    ("gather", ["M", 0, "J"]),
    ("index.Tensor", ["M", ["I", "J"]]),
    ("index_put", ["M", ["I"], "V"]),
    ("index_copy", ["M", 0, "I", "M"]),
    ("scatter.src", ["M", 0, "J", "M"]),
    ("scatter.value", ["M", 0, "J", 2.5]),
    ("arange.start_step", [1, 9, 3]),
    ("full", [[2, 3], 1.5]),
    ("scalar_tensor", [1.5]),
    ("empty.memory_format", [[0, 3]]),
]
