"""Derivatives as engines, beside eager autograd and torch.compile. Needs a GPU.

    python benchmarks/derivatives.py [resnet50 bert laplacian] [--precision fp16 fp32] [--no-compile]

Each case is prepared in a process of its own, since compiling is slow. Then they take turns on the idle GPU.
"""

import argparse
import copy
import itertools
import multiprocessing
import statistics
import time

import models
import torch

import workbench as wb
from workbench import primitives as P

DTYPES = {"fp16": torch.float16, "fp32": torch.float32}


class FromEmbeddings(torch.nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, x):
        return self.bert(inputs_embeds=x).last_hidden_state


class InputGradient:
    def __init__(self, name):
        self.model, x = models.load(name)
        if name == "bert":
            self.model, x = FromEmbeddings(self.model.model).eval(), self.model.model.get_input_embeddings()(x)
        self.model.cuda().requires_grad_(False)
        x = x.detach().cuda()
        self.inputs = x, torch.randn_like(self.model(x))

    def conversion(self, precision):
        return wb.vjp(wb.open(self.model, self.inputs[0], precision=precision))

    @staticmethod
    def eager(model):
        def gradient(x, cotangent):
            x = x.detach().requires_grad_()
            return torch.autograd.grad(model(x), x, cotangent)[0]

        return gradient

    def compiled(self, model):
        return self.eager(torch.compile(model))


class Laplacian:
    """Of a 3-128-128-128-128-1 tanh network, at 4096 points."""

    def __init__(self, _name):
        torch.manual_seed(0)
        hidden = [layer for width in (3, 128, 128, 128) for layer in (torch.nn.Linear(width, 128), torch.nn.Tanh())]
        self.model = torch.nn.Sequential(*hidden, torch.nn.Linear(128, 1)).cuda().requires_grad_(False)
        self.inputs = (torch.randn(4096, 3, device="cuda"),)

    def conversion(self, precision):
        gradient = wb.vjp(wb.open(self.model, self.inputs))
        curvature = P.lower(wb.jvp(gradient, wrt="input"))

        def laplacian(x):
            ones, zeros = P.fill_const([x.shape[0], 1], 1), P.fill_const(x.shape, 0)
            along = [P.set_value(zeros, 1, [1], [i], [i + 1]) for i in range(3)]
            return P.reduce(sum(curvature(x, ones, e)[1] * e for e in along), 1)

        return wb.open(P.trace(laplacian, self.inputs), precision=precision)

    @staticmethod
    def eager(model):
        def laplacian(x):
            x = x.detach().requires_grad_()
            [slope] = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            return sum(torch.autograd.grad(slope[:, i].sum(), x, retain_graph=True)[0][:, i] for i in range(3))

        return laplacian

    def compiled(self, model):
        """torch.compile has no double backward, so this is said with torch.func."""
        slope = torch.func.grad(lambda x: model(x).sum())
        along = torch.eye(3).to(next(model.parameters()))[:, None].expand(3, *self.inputs[0].shape).contiguous()
        return torch.compile(lambda x: sum(torch.func.jvp(slope, (x,), (along[i],))[1][:, i] for i in range(3)))


CASES = {"resnet50": InputGradient, "bert": InputGradient, "laplacian": Laplacian}


def in_cuda_graph(function, inputs):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*inputs)
    return lambda *_: (graph.replay(), result)[1]


def milliseconds(function, inputs, calls=5, rounds=7):
    times = []
    for _ in range(rounds + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            function(*inputs)
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1000)
    return statistics.median(times[1:])


def prepare(name, precision, peer):
    """Ways to compute the derivative, each with its inputs and its error against autograd in float64."""
    torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32 for everybody
    case = CASES[name](name)
    exact = case.eager(copy.deepcopy(case.model).double())(*(x.double() for x in case.inputs))
    model, cast = copy.deepcopy(case.model).to(DTYPES[precision]), [x.to(DTYPES[precision]) for x in case.inputs]
    if peer:
        compiled = case.compiled(model)
        for _ in range(3):
            compiled(*cast)
        ways = {"torch.compile": (compiled, cast), "torch.compile, CUDA graph": (in_cuda_graph(compiled, cast), cast)}
    else:
        ways = {
            "engine": (case.conversion(precision).build(), case.inputs),
            "eager autograd": (case.eager(model), cast),
        }

    def error(result):
        return float(((result[0] if isinstance(result, tuple) else result) - exact).norm() / exact.norm())

    return {label: (function, inputs, error(function(*inputs))) for label, (function, inputs) in ways.items()}


def work(name, precision, peer, parent):
    ways = prepare(name, precision, peer)
    parent.send("ready")
    parent.recv()
    for label, (function, inputs, error) in ways.items():
        print(
            f"{name:10} {precision} {label:26} {milliseconds(function, inputs):8.3f} ms, error {error:.1e}", flush=True
        )
    parent.send("done")


def start(name, precision, peer):
    """Gives the line to a new worker."""
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=work, args=(name, precision, peer, theirs)).start()
    return ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--precision", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    peers = [False] if options.no_compile else [False, True]
    workers = [start(*job) for job in itertools.product(options.cases, options.precision, peers)]
    for worker in workers:
        worker.recv()
    for worker in workers:
        worker.send("time")
        worker.recv()


if __name__ == "__main__":
    main()
