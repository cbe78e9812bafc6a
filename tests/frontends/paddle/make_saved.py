"""Writes the models in saved/, with inputs and Paddle's own outputs at two sizes. They are tested without Paddle."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn


class Pyramid(nn.Layer):
    """Its upsampled branch fits only where the image's sizes are even."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.Hardswish())
        self.down = nn.Conv2D(4, 4, 3, stride=2, padding=1, groups=4, bias_attr=False)
        self.head = nn.Linear(4, 5)
        for statistic in (self.stem[1]._mean, self.stem[1]._variance, self.stem[1].bias, self.head.bias):
            statistic.set_value(paddle.rand(statistic.shape) + 0.5)

    def forward(self, x):
        x = self.stem(x)
        x = x + nn.functional.interpolate(self.down(x), scale_factor=2)
        return nn.functional.softmax(self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)))


class Ranking(nn.Layer):
    def forward(self, x, k):
        best, positions = paddle.topk(x, k)
        order = paddle.argsort(x, descending=True, stable=True)
        picked = paddle.index_select(x, -1 - paddle.argmin(x, axis=1), axis=-1)
        return best, positions, order, picked, paddle.argmax(x), paddle.nonzero(x > 0), paddle.where(x > 0, x, x * x)


def write(name, layer, specs, samples):
    prefix = str(Path(__file__).parent / "saved" / name)
    layer.eval()
    arrays = {}
    for turn, inputs in enumerate(samples):
        outputs = layer(*map(paddle.to_tensor, inputs))
        arrays |= {f"{turn}_input_{i}": each for i, each in enumerate(inputs)}
        arrays |= {f"{turn}_output_{i}": each.numpy() for i, each in enumerate(paddle.utils.flatten(outputs))}
    np.savez_compressed(prefix, **arrays)
    specs = [paddle.static.InputSpec(*each) for each in specs]
    paddle.jit.save(paddle.jit.to_static(layer, input_spec=specs, full_graph=True), prefix)
    Path(f"{prefix}.pdiparams.info").unlink(missing_ok=True)


if __name__ == "__main__":
    paddle.seed(0)
    normal = np.random.default_rng(0).standard_normal
    images = [(normal(shape, dtype="float32"),) for shape in [(2, 3, 8, 8), (1, 3, 4, 10)]]
    write("pyramid", Pyramid(), [([-1, 3, -1, -1], "float32", "x")], images)
    scores = [(normal(shape, dtype="float32"), np.array([k])) for shape, k in [((3, 9), 4), ((2, 20), 7)]]
    write("ranking", Ranking(), [([-1, -1], "float32", "x"), ([1], "int64", "k")], scores)
