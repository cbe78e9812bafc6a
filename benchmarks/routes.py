"""The ways from a module to a TensorRT engine that are compared: ours, Torch-TensorRT's, and ONNX with its parser.

Making a route does its imports, which are not timed. Torch-TensorRT is told to add up float16 matrix products in
float32, as the workbench does. It has no such setting for convolutions, and the ONNX route has none at all.
"""

import copy
import os
import tempfile
from pathlib import Path

import torch

ACTIVATIONS = ("relu", "gelu", "tanh", "silu")


class Workbench:
    name = "workbench"

    def __init__(self, cache: Path) -> None:
        os.environ["WORKBENCH_CACHE"] = str(cache)
        import workbench as wb

        self.wb, self.convert = wb, wb.convert

    def compile(self, model, x, **options):
        self.conversion = self.convert(model, x, **options)
        return self.conversion.build()

    def edit(self, model, x):
        """Replaces the converter of the model's activation by one that computes in float32."""
        from workbench.converters.registry import EVERYWHERE

        op = next(s.op for s in self.conversion.steps if s.op.split(".")[1].rstrip("_") in ACTIVATIONS)
        op = op.replace("_.", ".")
        built_in = EVERYWHERE.find(op).function

        @self.conversion.converter(op)
        def edited(x, **options):
            return built_in(x.widen() * 1.0001, **options)

        return self.conversion.retry().build()

    def graphed(self, engine, x):
        return lambda: engine(x)  # a plain call uses CUDA graphs already


class TorchTensorRT:
    name = "torch-tensorrt"

    def __init__(self, cache: Path) -> None:
        os.environ["TMPDIR"] = str(cache)
        tempfile.tempdir = str(cache)  # where it keeps its kernel, timing and engine caches
        import torch_tensorrt

        self.torch_tensorrt = torch_tensorrt

    def compile(self, model, x):
        self.exported = torch.export.export(model, (x,))
        return self._compile(x)

    def _compile(self, x):
        return self.torch_tensorrt.dynamo.compile(self.exported, inputs=[x], min_block_size=1, use_fp32_acc=True)

    def edit(self, model, x):
        """The same change through its converter registry. The export is reused."""
        from torch_tensorrt.dynamo.conversion import _ConverterRegistry as registry
        from torch_tensorrt.dynamo.conversion import impl
        from torch_tensorrt.dynamo.conversion.converter_utils import cast_trt_tensor

        names = (
            str(node.target).split(".")[1].rstrip("_")
            for node in self.exported.graph.nodes
            if "aten" in str(node.target)
        )
        name = next(name for name in names if name in ACTIVATIONS).replace("silu", "sigmoid")
        op = getattr(torch.ops.aten, name).default
        built_in = registry.DYNAMO_ATEN_CONVERTERS[op][0].converter_implementation

        @registry.dynamo_tensorrt_converter(op, priority=registry.ConverterPriority.HIGH)
        def edited(ctx, target, args, kwargs, name):
            wide = cast_trt_tensor(ctx, args[0], torch.float32, f"{name}_wide")
            scaled = impl.elementwise.mul(ctx, target, None, f"{name}_scale", wide, 1.0001)
            return cast_trt_tensor(
                ctx, built_in(ctx, target, (scaled, *args[1:]), kwargs, name), args[0].dtype, f"{name}_back"
            )

        return self._compile(x)

    def graphed(self, engine, x):
        return capture(lambda: engine(x))


class Onnx:
    name = "onnx"

    def __init__(self, cache: Path) -> None:
        import tensorrt_rtx
        import torch.onnx._internal.exporter._compat  # noqa: F401

        self.trt, self.cache = tensorrt_rtx, cache

    def compile(self, model, x):
        trt = self.trt
        path = export_onnx(model, x, self.cache)
        logger = trt.Logger(trt.Logger.ERROR)
        builder = trt.Builder(logger)
        network, config = builder.create_network(1), builder.create_builder_config()
        parser = trt.OnnxParser(network, logger)
        if not parser.parse_from_file(str(path)):
            raise RuntimeError(parser.get_error(0))
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
        runtime = trt.Runtime(logger)
        engine = runtime.deserialize_cuda_engine(builder.build_serialized_network(network, config))
        context = engine.create_execution_context()
        self.alive = logger, runtime, engine
        first, last = (engine.get_tensor_name(i) for i in range(2))

        def run(x):
            result = torch.empty(tuple(context.get_tensor_shape(last)), dtype=torch.float16, device="cuda")
            context.set_tensor_address(first, x.data_ptr())
            context.set_tensor_address(last, result.data_ptr())
            context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
            return result

        return run

    def graphed(self, engine, x):
        return capture(lambda: engine(x))


def export_onnx(model, x, folder: Path) -> Path:
    path = folder / "model.onnx"
    torch.onnx.export(model, (x,), path, dynamo=True, verbose=False)
    return path


def capture(call):
    """Replays of a CUDA graph of `call`: its kernels, with no cost of calling."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


def halved(model, x):
    return copy.deepcopy(model).half(), x.half() if x.is_floating_point() else x
