"""Trains lesson 9's model, which tells rows, columns and diagonals apart, and saves it with what Paddle makes of it."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn

HERE = Path(__file__).parent
SIDE = 12
random = np.random.default_rng(0)


class Gate(nn.Layer):
    """Weighs each channel by a number between 0 and 1."""

    def __init__(self, channels):
        super().__init__()
        self.mix = nn.Conv2D(channels, channels, 1)

    def forward(self, x):
        summary = self.mix(nn.functional.adaptive_avg_pool2d(x, 1))
        return x * nn.functional.hardsigmoid(summary, slope=0.2, offset=0.5)


class Strokes(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2D(1, 8, 3, padding="SAME", stride=2), nn.BatchNorm2D(8), nn.Hardswish())
        self.gate = Gate(8)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, 3), nn.Softmax())

    def forward(self, image):
        return self.head(self.gate(self.features(image)))


def pictures(count):
    row, column = np.indices((SIDE, SIDE))
    labels = np.arange(count) % 3
    lines = [(row, column, row - column + SIDE // 2)[label] == random.integers(3, SIDE - 3) for label in labels]
    return (np.array(lines) + random.normal(0, 0.15, (count, SIDE, SIDE)))[:, None].astype("float32"), labels


if __name__ == "__main__":
    paddle.seed(0)
    model = Strokes()
    optimizer = paddle.optimizer.Adam(0.02, parameters=model.parameters())
    for _ in range(60):
        images, labels = map(paddle.to_tensor, pictures(48))
        nn.functional.nll_loss(model(images).log(), labels).backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    images, _ = pictures(6)
    np.savez(HERE / "strokes.npz", image=images, probabilities=model(paddle.to_tensor(images)).numpy())
    paddle.jit.save(model, str(HERE / "strokes"), [paddle.static.InputSpec([None, 1, SIDE, SIDE], name="image")])
    (HERE / "strokes.pdiparams.info").unlink(missing_ok=True)  # only training needs it
