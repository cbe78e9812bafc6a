"""What happens before an engine first runs: compiling ahead, and making sure that float32 is float32."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable

import torch

from workbench.errors import EngineError, WorkbenchError
from workbench.network import flavour
from workbench.network.block import Block
from workbench.network.layers import HOST_LAYERS, Network
from workbench.network.tensor import Tensor
from workbench.runtime import cache, plan
from workbench.runtime.runner import Runner, kernels_key

_WIDTH = 256
_MANY_LAYERS = 200
ahead: weakref.WeakValueDictionary[str, threading.Thread] = weakref.WeakValueDictionary()  # by family
_started = threading.Event()


def warm_up() -> None:
    """Loads TensorRT's compiler in the background, while the model is being exported. Only on a GPU already in use."""
    if torch.cuda.is_initialized() and not _started.is_set():
        _started.set()
        flavour.tensorrt()
        device = torch.device("cuda", torch.cuda.current_device())
        _in_background(lambda: _product(torch.float16, device).context(0), device)


def _in_background(work: Callable[[], object], device: torch.device) -> threading.Thread:
    def attempt() -> None:
        # A fault here will meet the user's own engine too, and is reported there.
        with contextlib.suppress(WorkbenchError, RuntimeError), torch.cuda.device(device):
            work()

    thread = threading.Thread(target=attempt)
    thread.start()
    return thread


def refuse_tf32(device: torch.device) -> None:
    if not flavour.allows_tf32() and flavour.may_have_run_before() and _rounds_to_tf32(device):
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
        result = abs(x @ x)
    return Runner(plan.build(Network(block.layers, {result.name: result}), {}), device, "probe")


def compile_ahead(network: Network, family: str) -> None:
    """Compiles the kernels of a repetitive network's first blocks in the background, while the whole of it builds."""
    if not (torch.cuda.is_initialized() and flavour.is_rtx()) or cache.has(kernels_key(family)):
        return
    if opening := first_blocks(network):
        device = torch.device("cuda", torch.cuda.current_device())
        ahead[family] = _in_background(lambda: Runner(plan.build(opening, {}), device, family).context(0), device)


def first_blocks(network: Network) -> Network | None:
    """About two repeats of a network that repeats itself many times, so that the kernels between blocks occur too."""
    work = [layer for layer in network.layers if layer.type not in ("Constant", "Cast") and not layer.is_shape]
    if len(work) < _MANY_LAYERS or any(layer.type in HOST_LAYERS for layer in work):
        return None
    first_seen = sorted({repr(layer): index for index, layer in reversed(list(enumerate(work)))}.values())
    end = 2 * max(index for index in first_seen if index < len(work) * 0.9)  # the last tenth may be a head
    return network.computing({value.name: value for value in work[end].outputs}) if end < len(work) / 3 else None
