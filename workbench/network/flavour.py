"""Which TensorRT is in use, standard or for RTX, and all that differs between the two."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from typing import Any

import torch

from workbench.errors import InputError, WorkbenchError

TOPK_LIMIT = 3840
_MODULES = ("tensorrt", "tensorrt_rtx")
TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"
_listeners: dict[int, list[list[str]]] = {}  # by thread
_thread = threading.local()


@functools.cache
def module_name() -> str:
    """Standard TensorRT where it is installed and has the GPU that it needs to build, unless the user chooses."""
    if chosen := os.environ.get("WORKBENCH_TENSORRT"):
        if chosen not in _MODULES:
            raise InputError(f"WORKBENCH_TENSORRT is {chosen!r}, and must be one of {_MODULES}.")
        return chosen
    return "tensorrt" if PathFinder.find_spec("tensorrt") and torch.cuda.is_available() else "tensorrt_rtx"


def is_rtx() -> bool:
    return module_name() == "tensorrt_rtx"


def reads_early() -> bool:
    """Whether a plan is exposed to `runtime.fusion.races`. One that is built with no GPU may meet any."""
    return is_rtx() and (not torch.cuda.is_available() or torch.cuda.get_device_capability() >= (9, 0))


def allows_tf32() -> bool:
    """One choice for the whole process, since TensorRT for RTX reads its setting once."""
    return os.environ.get("WORKBENCH_TF32") == "1"


class _ExactFp32:
    """TensorRT for RTX ignores its TF32 flag and heeds only a variable. PyTorch heeds it too, so it is put back.

    Some of TensorRT's libraries read it once, at whichever call first needs them, so every call that may goes in here.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Condition(), 0
        self._before: str | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = os.environ.get(TF32_VARIABLE)
                if not allows_tf32():
                    os.environ[TF32_VARIABLE] = "0"
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
            self._lock.notify_all()
            if self._before is None:
                os.environ.pop(TF32_VARIABLE, None)
            else:
                os.environ[TF32_VARIABLE] = self._before

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """The user's own setting, whatever other threads do. A plan loads only under the one that it was built with."""
        with self._lock:
            self._lock.wait_for(lambda: not self._users)
            yield


exact_fp32 = functools.cache(_ExactFp32)


@functools.cache
def tensorrt() -> Any:
    try:
        with exact_fp32():
            return importlib.import_module(module_name())
    except ImportError as error:
        raise WorkbenchError(
            f"{module_name()} could not be imported ({error}). It runs on Linux and Windows on x86-64: "
            "`pip install 'tensorrt-rtx~=1.6.1'`. Saved traces open without it."
        ) from error


def version() -> str:
    return f"{module_name()} {tensorrt().__version__}"


def target() -> tuple[object, ...]:
    """What a plan or a compiled kernel depends on, beside the network."""
    return version(), torch.cuda.get_device_name() if torch.cuda.is_available() else None, allows_tf32()


@functools.cache
def logger() -> Any:
    trt = tensorrt()

    class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
        def log(self, severity: Any, message: str) -> None:
            # With no GPU, TensorRT for RTX reports the missing driver and carries on.
            if int(severity) <= int(trt.ILogger.ERROR) and "cudaError 35" not in message:
                # A message from one of TensorRT's own threads may concern anybody.
                own = _listeners.get(threading.get_ident())
                for listener in own or [each for listening in list(_listeners.values()) for each in listening]:
                    listener.append(message)

    return Logger()


@contextmanager
def errors() -> Iterator[list[str]]:
    """What TensorRT logs as errors meanwhile. A call that fails gives its reason nowhere else."""
    found: list[str] = []
    thread = threading.get_ident()
    listening = _listeners.setdefault(thread, [])
    listening.append(found)
    try:
        yield found
    finally:
        listening.pop()
        if not listening:
            del _listeners[thread]


def builder() -> Any:
    """This thread's builder, so that engines can be built side by side."""
    if not hasattr(_thread, "builder"):
        with exact_fp32():
            _thread.builder = tensorrt().Builder(logger())
    return _thread.builder


def runtime() -> Any:
    """A runtime that compiles kernels on every core. It must outlive the engines that it loads."""
    with exact_fp32():
        made = tensorrt().Runtime(logger())
    made.max_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return made


def new_network(builder: Any) -> Any:
    # TensorRT 11 has only strongly typed networks, and may drop the flag.
    flag = getattr(tensorrt().NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    return builder.create_network(0 if flag is None else 1 << int(flag))


def builder_config(builder: Any) -> Any:
    trt = tensorrt()
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # keeps each kernel's ops
    config.set_flag(trt.BuilderFlag.STRICT_NANS)  # or it rewrites 0 * x as 0
    (config.set_flag if allows_tf32() else config.clear_flag)(trt.BuilderFlag.TF32)
    if is_rtx() and torch.cuda.is_available():
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    return config


def new_context(engine: Any, kernels: bytes | None) -> tuple[Any, Any]:
    """An execution context whose memory the caller provides and, on RTX, the cache of the kernels that it compiles."""
    trt = tensorrt()
    config, cache = engine.create_runtime_config(), None
    config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    if is_rtx():
        # Kernels for each new shape would be compiled in the background, outside `exact_fp32`. They would also meet
        # the faults in short reductions that converters can avoid only at fixed sizes.
        config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.NONE
        cache = config.create_runtime_cache()
        if kernels:
            cache.deserialize(kernels)
        config.set_runtime_cache(cache)
    return engine.create_execution_context(config), cache
