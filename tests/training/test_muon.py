import copy

import pytest
import torch
import toy

from hf_runmt import RunmtTrainingArguments, UserError
from hf_runmt.data.vocabulary import token_strings
from hf_runmt.lexicon.spelling import shared_parts
from hf_runmt.training import muon
from hf_runmt.training.muon import Muon, orthogonalized

OPTIONS = {"lr": 0.01, "weight_decay": 0.1}


def step(model, seed, *optimizers):
    torch.manual_seed(seed)
    for weight in model.parameters():
        weight.grad = torch.randn(weight.shape)
    for optimizer in optimizers:
        optimizer.step()


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_singular_values_come_near_1_and_keep_their_directions(kind):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, 32, 80), full_matrices=False)
    values = torch.stack([torch.logspace(0, -1.5, 32), torch.ones(32), torch.logspace(-3, -4, 32)])
    found = left.mT @ orthogonalized((left * values[:, None] @ right).to(kind)).float() @ right.mT
    assert (found - torch.eye(32)).abs().max() < 0.35
    assert not orthogonalized(torch.zeros(1, 4, 8, dtype=kind)).any()


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_updates_are_those_of_torchs_muon_and_adamw(corpora, kind, monkeypatch):
    # Enough steps of a slow iteration take both to the exact result, however they scale a matrix first.
    slow = 15 / 8, -10 / 8, 3 / 8
    monkeypatch.setattr(muon, "POLYNOMIALS", [slow] * 12)
    exact = {"ns_coefficients": slow, "ns_steps": 12, "momentum": muon.MOMENTUM}
    before = toy.random_model(corpora)
    ours, theirs = copy.deepcopy(before), copy.deepcopy(before)
    named = dict(theirs.named_parameters())
    matrices = [named.pop(name) for name in list(named) if name.endswith("proj.weight")]
    rest = [{"params": [weight], "weight_decay": 0.1 * (weight.ndim > 1)} for weight in named.values()]
    stock = (
        torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **exact, **OPTIONS),
        torch.optim.AdamW(rest, 0.01),
    )
    optimizer = Muon(ours, kind, **OPTIONS)
    for seed in range(3):
        step(ours, seed, optimizer)
        step(theirs, seed, *stock)
    for start, found, expected in zip(*(model.parameters() for model in (before, ours, theirs)), strict=True):
        assert (found - expected).norm() < 0.05 * (expected - start).norm()


def test_shared_parts_train_as_if_they_were_weights_of_the_model(corpora):
    model, parts = toy.random_model(corpora), shared_parts(token_strings(corpora.tokenizer))
    table, dense = model.embeddings.weight, torch.from_numpy(parts.toarray())
    own = table.detach().clone().requires_grad_()
    shared = torch.zeros(parts.shape[1], table.shape[1], requires_grad=True)
    stock = torch.optim.Adam(
        [{"params": [own], "lr": 0.01 * muon.EMBEDDING_RATE}, {"params": [shared]}], 0.01
    )
    optimizer = Muon(model, torch.float32, parts, lr=0.01, weight_decay=0)
    for seed in range(3):
        step(model, seed, optimizer)
        stock.zero_grad()
        (own + dense @ shared).backward(table.grad)
        stock.step()
    torch.testing.assert_close(table, own + dense @ shared, atol=1e-4, rtol=0)
    assert (table - own).abs().max() > 0.01


@pytest.mark.parametrize("sharing", [False, True])
def test_a_saved_state_goes_on_exactly(corpora, sharing):
    model = toy.random_model(corpora)
    parts = shared_parts(token_strings(corpora.tokenizer)) if sharing else None
    optimizer = Muon(model, torch.float32, parts, fused=True, **OPTIONS)
    step(model, 0, optimizer)
    resumed = Muon(other := copy.deepcopy(model), torch.float32, parts, fused=True, **OPTIONS)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(model, 1, optimizer)
    step(other, 1, resumed)
    assert all(map(torch.equal, model.parameters(), other.parameters()))


def test_a_step_that_overflowed_in_fp16_is_skipped(corpora):
    model, scaler = toy.random_model(corpora), torch.amp.GradScaler("cpu")
    before = copy.deepcopy(model)
    scaler.scale(sum(weight.sum() for weight in model.parameters()) * torch.inf).backward()
    scaler.step(Muon(model, torch.float32, fused=True, **OPTIONS))
    assert all(map(torch.equal, model.parameters(), before.parameters()))


def test_another_optimiser_is_not_passed_over_in_silence(tmp_path):
    with pytest.raises(UserError, match="set muon to false"):
        RunmtTrainingArguments(str(tmp_path), max_steps=1, muon=True, optim="sgd")
    with pytest.raises(UserError, match="shared_spelling needs muon"):
        RunmtTrainingArguments(str(tmp_path), max_steps=1, shared_spelling=True)
