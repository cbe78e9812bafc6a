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
_TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"
_messages: list[list[str]] = []
_lock = threading.RLock()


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


@functools.cache
def allows_tf32() -> bool:
    """One choice for the whole process, since TensorRT for RTX reads its setting once."""
    return os.environ.get("WORKBENCH_TF32") == "1"


@contextmanager
def exact_fp32() -> Iterator[None]:
    """TensorRT for RTX ignores its TF32 flag and heeds only this variable. PyTorch heeds it too, so it is put back."""
    before = os.environ.get(_TF32_VARIABLE)
    if not allows_tf32():
        os.environ[_TF32_VARIABLE] = "0"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_TF32_VARIABLE, None)
        else:
            os.environ[_TF32_VARIABLE] = before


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


@functools.cache
def logger() -> Any:
    trt = tensorrt()

    class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
        def log(self, severity: Any, message: str) -> None:
            # With no GPU, TensorRT for RTX reports the missing driver and carries on.
            if int(severity) <= int(trt.ILogger.ERROR) and "cudaError 35" not in message:
                for listener in _messages:
                    listener.append(message)

    return Logger()


@contextmanager
def errors() -> Iterator[list[str]]:
    """What TensorRT logs as errors meanwhile. A call that fails gives its reason nowhere else."""
    found: list[str] = []
    _messages.append(found)
    try:
        yield found
    finally:
        _messages[:] = [listener for listener in _messages if listener is not found]


@contextmanager
def builder() -> Iterator[Any]:
    """The process's builder, which one thread may use at a time."""
    with _lock:
        yield _builder()


@functools.cache
def _builder() -> Any:
    with exact_fp32():
        return tensorrt().Builder(logger())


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
        cache = config.create_runtime_cache()
        if kernels:
            cache.deserialize(kernels)
        config.set_runtime_cache(cache)
    with exact_fp32():
        return engine.create_execution_context(config), cache
