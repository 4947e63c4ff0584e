import math

import pytest
import torch
from torch.nn import functional as F

from hf_runmt.model.loss import projected_cross_entropy
from hf_runmt.model.sampling import RIVALS, Sampler, sample_columns


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_drawn_tokens_stand_for_all_the_others_without_bias():
    priorities = (1000 / torch.arange(1.0, 401)).index_fill(0, torch.tensor([399]), math.inf)
    weights = torch.zeros(3000, 400)
    for row in weights:
        columns, offsets = sample_columns(priorities, 63)
        assert len(columns) == 64
        row[columns] = offsets.exp()
    assert (weights[:, [0, 1, 399]] == 1).all()
    assert (weights.mean(0) - 1).abs().max() < 0.3
    assert weights.mean().item() == pytest.approx(1, abs=0.01)


def test_a_label_brings_the_rare_tokens_of_its_language_that_are_nearest():
    counts = torch.stack([torch.arange(1000.0, 0, -1), torch.ones(1000)])
    embeddings, counts[0, 903] = torch.randn(1000, 16), 0
    embeddings[[3, *range(900, 904)]] = embeddings[500] + 0.01 * torch.randn(5, 16)
    sampler = Sampler.by_frequency(counts, 20, embeddings)
    assert set(sampler.rivals[0, 3].tolist()) < {500, 900, 901, 902}
    (rows, columns, offsets), _ = sampler.parts(torch.tensor([3, 7, 3]), torch.tensor([0, 1, 0]))
    assert rows.tolist() == [0, 2]
    assert len(columns) < 40
    assert len({3, 500, 900, 901, 902} & set(columns[offsets == 0].tolist())) == 1 + RIVALS


def test_a_sampled_loss_is_torchs_on_its_columns_and_smooths_only_the_sure_ones():
    inputs = [torch.randn(size, requires_grad=True) for size in [(50, 8), (300, 8), 300]]
    labels, languages, weights = torch.randint(300, (50,)), torch.randint(2, (50,)), torch.rand(50)
    parts = list(Sampler(torch.rand(2, 300), [30, 60]).parts(labels, languages))
    total, losses = projected_cross_entropy(*inputs, labels, torch.full((50,), 0.2), weights, parts)
    expected = torch.zeros(50)
    for rows, columns, offsets in parts:
        sure = offsets == 0
        wanted = 0.8 * (labels[rows, None] == columns) + 0.2 * sure / sure.sum()
        expected[rows] = F.cross_entropy(
            F.linear(*inputs)[rows][:, columns] + offsets, wanted, reduction="none"
        )
    torch.testing.assert_close(losses, expected.detach())
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs) for each in (total, expected @ weights)))
