"""What happens before an engine first runs: starting TensorRT's work early, and making sure that float32 is float32."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import torch

from workbench.errors import EngineError, WorkbenchError
from workbench.network import flavour
from workbench.network.block import Block
from workbench.network.layers import Network
from workbench.network.tensor import Tensor
from workbench.runtime import plan, repeats
from workbench.runtime.runner import Runner

_WIDTH = 256
_started = threading.Event()


def warm_up() -> None:
    """Loads TensorRT's compiler in the background, while the model is being exported. Only on a GPU already in use."""
    if torch.cuda.is_initialized() and not _started.is_set():
        _started.set()
        flavour.tensorrt()
        _compile_in_background(lambda device: _product(torch.float16, device))


@contextlib.contextmanager
def rehearsing(family: str, network: Network) -> Iterator[None]:
    """Compiles the kernels of a network's repeated blocks while the whole is built. Only on a GPU already in use."""
    compiling = None
    short = repeats.shortened(network) if torch.cuda.is_initialized() and flavour.is_rtx() else network
    if len(short.layers) < len(network.layers) / 2:
        with contextlib.suppress(WorkbenchError):  # first, since TensorRT builds one network at a time
            data = plan.serialize(short, {f"output:{k}": v for k, v in short.outputs.items()}, flavour.exact_fp32())
            compiling = _compile_in_background(lambda device: Runner(plan.Plan(data, (), (), ()), device, family))
    yield
    if compiling:
        compiling.join()


def _compile_in_background(load: Callable[[torch.device], Runner]) -> threading.Thread:
    device = torch.device("cuda", torch.cuda.current_device())

    def work() -> None:
        # A fault here will meet the user's own engine too, and is reported there.
        with contextlib.suppress(WorkbenchError, RuntimeError), torch.cuda.device(device):
            load(device).context(0)

    thread = threading.Thread(target=work)
    thread.start()
    return thread


def refuse_tf32(device: torch.device) -> None:
    """Tries one product, once in a process, since nothing else tells what TensorRT has settled on."""
    if not flavour.allows_tf32() and _rounds_to_tf32(device):
        raise EngineError(
            "Other code ran TensorRT in this process first, and TensorRT now multiplies float32 with 10-bit TF32 until "
            "the process ends. Restart and run this engine first, or set NVIDIA_TF32_OVERRIDE=0 beforehand. "
            "To accept TF32, set WORKBENCH_TF32=1."
        )


@functools.cache
def _rounds_to_tf32(device: torch.device) -> bool:
    x = torch.full((_WIDTH, _WIDTH), 1 + 2**-12, device=device)
    return bool(_product(torch.float32, device)([x])[0].max() == _WIDTH)


def _product(dtype: torch.dtype, device: torch.device) -> Runner:
    with Block("probe", {}).active() as block:
        x = Tensor("x", dtype, (_WIDTH, _WIDTH))
        result = x @ x  # alone, since a product that is fused with other work follows another setting
    return Runner(plan.build(Network(block.layers, {result.name: result}), {}), device, None)
