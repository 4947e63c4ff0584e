import pytest
import torch
from torch.nn import functional as F

from hf_runmt.backbones.native import products
from hf_runmt.model.loss import projected_cross_entropy
from hf_runmt.model.products import Linear, bucket

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def onednn(monkeypatch):
    monkeypatch.setattr(products, "PREFER_ONEDNN", True)
    monkeypatch.setattr(products, "SMALLEST_WORK", 1)
    torch.manual_seed(0)
    with products.fast_products():
        yield


def assert_same(actual, expected, inputs):
    direction = torch.randn_like(expected)
    results = [[value, *torch.autograd.grad(value, inputs, direction)] for value in (actual, expected)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1,), (16,), (3, 7), (1001,)])
@pytest.mark.parametrize(("inner", "outer"), [(12, 40), (40, 12)])
def test_linear_equals_torchs(shape, inner, outer):
    inputs = [torch.randn(size, requires_grad=True) for size in [(*shape, inner), (outer, inner), outer]]
    assert_same(products.linear(*inputs), F.linear(*inputs), inputs)


def test_the_loss_equals_torchs():
    inputs = [torch.randn(size, requires_grad=True) for size in [(601, 8), (9000, 8), 9000]]
    labels, weights = torch.randint(9000, (601,)), torch.rand(601)
    total, _ = projected_cross_entropy(*inputs, labels, torch.full((601,), 0.1), weights)
    losses = F.cross_entropy(F.linear(*inputs), labels, reduction="none", label_smoothing=0.1)
    assert_same(total, losses @ weights, inputs)


def test_buckets_are_few_and_waste_little():
    sizes = {count: bucket(count) for count in range(20_000)}
    assert all(
        count <= size <= max(count + 7, count * (9 / 8 if count > 512 else 5 / 4))
        for count, size in sizes.items()
    )
    assert len(set(sizes.values())) < 70


@pytest.mark.parametrize("bf16", [False, True])
def test_packed_weights_give_the_same_products_and_are_not_kept(bf16):
    layer, states = Linear(24, 40), torch.randn(3, 7, 24)
    for _ in range(2):
        layer.weight.data.normal_()
        with torch.no_grad(), torch.autocast("cpu", enabled=bf16):
            expected = F.linear(states, layer.weight, layer.bias)
            with products.fast_products(fixed_weights=True):
                torch.testing.assert_close(layer(states), expected)


def test_the_loss_in_bf16_has_nearly_the_same_gradient():
    inputs = [torch.randn(size, requires_grad=True) for size in [(601, 8), (900, 8), 900]]
    rest = torch.randint(900, (601,)), torch.full((601,), 0.1), torch.rand(601)
    gradients = []
    for bf16 in (False, True):
        with torch.autocast("cpu", enabled=bf16):
            gradients.append(torch.autograd.grad(projected_cross_entropy(*inputs, *rest)[0], inputs))
    assert all(0 < (half - full).norm() < 0.02 * full.norm() for full, half in zip(*gradients, strict=True))


def test_the_loss_in_fp16_keeps_the_gradient_of_rare_tokens():
    inputs = [torch.randn(size, requires_grad=True) for size in [(200, 8), (900, 8), 900]]
    rest = torch.randint(9, (200,)), torch.zeros(200), torch.full((200,), 1e-6)  # as in a large batch
    gradients = []
    for fp16 in (False, True):
        with torch.autocast("cpu", torch.float16, enabled=fp16):
            gradients.append(
                torch.autograd.grad(projected_cross_entropy(*inputs, *rest)[0], inputs[1])[0][9:]
            )
    assert (gradients[1] - gradients[0]).norm() < 0.01 * gradients[0].norm()
