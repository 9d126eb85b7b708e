"""Training on a GPU gives the gradients that a CPU does, through fused kernels."""

import copy

import pytest
import torch
from support import BUILT_IN, HYBRIDS, perturbed_model, random_ids
from torch.nn.attention import SDPBackend, sdpa_kernel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
IDS = random_ids(rows=4, length=29)


def gradient(model, ids):
    loss = model(ids, labels=ids, use_cache=False).loss
    parts = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten().cpu() for part in parts])


@pytest.mark.parametrize("encoding", [*BUILT_IN, *HYBRIDS])
@pytest.mark.parametrize(("in_bf16", "tolerance"), [(False, 1e-3), (True, 0.1)])
def test_gradients_equal_a_cpus(encoding, in_bf16, tolerance):
    on_cpu = perturbed_model(encoding, hidden_size=64, num_attention_heads=4, **HYBRIDS.get(encoding, {}))
    on_gpu = copy.deepcopy(on_cpu).cuda()
    expected = gradient(on_cpu, IDS)
    with sdpa_kernel(FUSED), torch.autocast("cuda", torch.bfloat16, enabled=in_bf16):
        found = gradient(on_gpu, IDS.cuda())
    assert (found - expected).norm() < tolerance * expected.norm()
