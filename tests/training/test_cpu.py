"""The fast paths of a CPU give what the plain ones do."""

import torch
from language import language_model

from distgen_hf.training.cpu import fast_products
from distgen_hf.training.stock_attention import training_by_products


def test_fast_products_keep_the_precision_of_float32_and_the_setting_is_restored():
    a, b = torch.randn(2, 300, 300, generator=torch.Generator().manual_seed(0))
    before = torch.backends.mkldnn.matmul.fp32_precision
    with fast_products(a.device):
        torch.testing.assert_close((a @ b).double(), a.double() @ b.double(), atol=2e-4, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_fast_products_leave_a_gpus_compiler_a_precision_that_it_can_read():
    with fast_products(torch.device("cuda")):
        assert torch.get_float32_matmul_precision() == "highest"


def test_attention_by_products_gives_a_stock_models_gradients():
    model, ids = language_model().train(), torch.randint(4000, (2, 150), generator=torch.Generator().manual_seed(0))

    def gradients():
        return torch.autograd.grad(model(ids, labels=ids, use_cache=False).loss, list(model.parameters()))

    with training_by_products():
        fast = gradients()
    torch.testing.assert_close(fast, plain := gradients(), atol=1e-5, rtol=1e-4)
    assert not all(map(torch.equal, fast, plain))  # so the other path was taken
