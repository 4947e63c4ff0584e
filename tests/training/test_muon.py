import copy

import pytest
import torch
import toy

from hf_runmt import RunmtTrainingArguments, UserError
from hf_runmt.training.muon import Muon

OPTIONS = {"lr": 0.01, "weight_decay": 0.1}


def step(model, seed, *optimizers):
    torch.manual_seed(seed)
    for weight in model.parameters():
        weight.grad = torch.randn(weight.shape)
    for optimizer in optimizers:
        optimizer.step()


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_updates_are_those_of_torchs_muon_and_adamw(corpora, kind):
    before = toy.random_model(corpora)
    ours, theirs = copy.deepcopy(before), copy.deepcopy(before)
    named = dict(theirs.named_parameters())
    matrices = [named.pop(name) for name in list(named) if name.endswith("proj.weight")]
    rest = [{"params": [weight], "weight_decay": 0.1 * (weight.ndim > 1)} for weight in named.values()]
    stock = (
        torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **OPTIONS),
        torch.optim.AdamW(rest, 0.01),
    )
    optimizer = Muon(ours, kind, **OPTIONS)
    for seed in range(3):
        step(ours, seed, optimizer)
        step(theirs, seed, *stock)
    for start, found, expected in zip(*(model.parameters() for model in (before, ours, theirs)), strict=True):
        assert (found - expected).norm() < 0.05 * (expected - start).norm()


def test_a_saved_state_goes_on_exactly(corpora):
    model = toy.random_model(corpora)
    optimizer = Muon(model, torch.float32, fused=True, **OPTIONS)
    step(model, 0, optimizer)
    resumed = Muon(other := copy.deepcopy(model), torch.float32, fused=True, **OPTIONS)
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
