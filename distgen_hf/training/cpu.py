"""Settings of torch that make a CPU faster, and leave its results in float32."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def fast_cpu(device: torch.device) -> Iterator[None]:
    """Take the fastest exact matrix products, and treat denormal numbers as zero.

    Sharp attention gives weights below 1e-38, on which a CPU is many times slower.
    """
    was_flushing = not torch.tensor(1e-40, device="cpu").mul(1)
    with fast_products(device):
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(was_flushing)


def fast_products(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Multiply float32 matrices with oneDNN, which on recent AMD processors is over twice as fast as MKL.

    Other devices are left alone, since the switch makes `torch.get_float32_matmul_precision` raise, and the compiler
    calls that for a GPU.
    """
    return _through_onednn() if device.type == "cpu" and _onednn_is_exact() else contextlib.nullcontext()


def has_fast_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextlib.contextmanager
def _through_onednn() -> Iterator[None]:
    """Torch hands a float32 product to oneDNN only where it allows bfloat16 inside it, which most processors lack."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@functools.cache
def _onednn_is_exact() -> bool:
    """Try it, since a processor with AMX does round."""
    square = torch.rand(256, 256, generator=torch.Generator().manual_seed(0), device="cpu", dtype=torch.float32)
    with _through_onednn(), torch.autocast("cpu", enabled=False):
        return torch.equal(square @ torch.eye(256, device="cpu", dtype=torch.float32), square)
