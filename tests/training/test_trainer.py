import copy
import dataclasses
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import toy
from transformers import Seq2SeqTrainer, TrainerCallback

from hf_runmt import DataSettings, RunmtTrainer, RunmtTrainingArguments, UserError, new_model, prepare
from hf_runmt.decoding import Engine
from hf_runmt.objectives import (
    MASS,
    MLM,
    RABT,
    RAT,
    TLM,
    XBT,
    BackTranslation,
    Denoising,
    HighOrderBackTranslation,
    Search,
    Supervised,
)

SMALL = {"batch_size": 16}
GENERATED = {"batch_size": 16, "drop_unusable": False}


def every_objective(s, r, t):
    return [
        MLM(t, batch_size=64),
        TLM(s, r, batch_size=32),
        MASS(t, **SMALL),
        Denoising(t, **SMALL),
        Supervised(s, r, **SMALL),
        BackTranslation(t, s, **GENERATED),
        BackTranslation(t, r, search=Search(sample=True), **GENERATED),
        HighOrderBackTranslation(t, (s, r), **GENERATED),
        *(kind(s, r, t, **GENERATED) for kind in (RAT, RABT, XBT)),
    ]


def trainer_for(model, corpora, objectives, folder, **options):
    options = {
        "max_steps": 20,
        "learning_rate": 1e-2,
        "logging_steps": 5,
        "save_strategy": "no",
        "use_cpu": True,
        **options,
    }
    return RunmtTrainer(
        model, RunmtTrainingArguments(str(folder), **options), train_dataset=corpora, objectives=objectives
    )


def fresh(corpora, **settings):
    torch.manual_seed(0)
    return new_model(corpora, dataclasses.replace(toy.TINY, **settings))


def losses(trainer, objective):
    return [entry[key] for entry in trainer.state.log_history if (key := f"loss/{objective.label}") in entry]


@pytest.mark.parametrize("objective", every_objective(*toy.LANGUAGES), ids=lambda objective: objective.label)
def test_every_objective_trains(corpora, tmp_path, objective):
    trainer = trainer_for(fresh(corpora), corpora, [objective], tmp_path)
    trainer.train()
    first, *_, last = losses(trainer, objective)
    assert last < 0.8 * first
    assert isinstance(trainer, Seq2SeqTrainer)


def test_mbart_trains_on_the_same_objectives_and_refuses_the_rest(mbart, data, tmp_path):
    renamed = DataSettings(
        [{"en": data.parallel[0]["aa"], "fr": data.parallel[0]["bb"]}], [{"ro": data.mono[0]["cc"]}]
    )
    corpora = prepare(renamed, tmp_path / "data", mbart.tokenizer)
    objectives = [dataclasses.replace(o, batch_size=4) for o in every_objective("en", "fr", "ro")]
    for refused in objectives[:3]:
        with pytest.raises(UserError, match=f"mbart cannot train {refused.name}"):
            trainer_for(mbart.model, corpora, [refused], tmp_path)
    trainer = trainer_for(mbart.model, corpora, objectives[3:], tmp_path, max_steps=15)
    trainer.train()
    for objective in objectives[3:]:
        if objective.name != "rat":  # Its targets change as the others train.
            assert losses(trainer, objective)[-1] < losses(trainer, objective)[0]


@pytest.mark.parametrize(("update", "steps"), [("summed", 2), ("sequential", 6)])
def test_a_round_decodes_once_however_it_updates(corpora, tmp_path, monkeypatch, update, steps):
    decodes, decode = [], Engine._decode
    monkeypatch.setattr(
        Engine, "_decode", lambda *args: decodes.append(trainer.state.global_step) or decode(*args)
    )
    objectives = [BackTranslation("cc", "aa"), RABT("aa", "bb", "cc"), XBT("aa", "bb", "cc")]
    trainer = trainer_for(
        fresh(corpora), corpora, objectives, tmp_path, update=update, max_steps=steps, logging_steps=1
    )
    trainer.train()
    assert decodes == [0, steps // 2]
    logged = [
        [key for key in entry if key.startswith("unusable/")] for entry in trainer.state.log_history[:steps]
    ]
    assert [len(keys) for keys in logged] == [6 // steps] * steps


def test_weights_follow_their_schedule_in_rounds(corpora, tmp_path):
    rising = Denoising("aa", weight={0: 1, 2: 3}, **SMALL)
    trainer = trainer_for(
        fresh(corpora),
        corpora,
        [rising, Denoising("bb", **SMALL)],
        tmp_path,
        update="sequential",
        max_steps=8,
        logging_steps=1,
    )
    trainer.train()
    weights = [entry["loss"] / entry["loss/denoising_aa"] for entry in trainer.state.log_history[:8:2]]
    assert weights == pytest.approx([1, 2, 3, 3], rel=1e-4)


def test_pooled_rounds_share_a_decode_and_train_on_the_same_sentences(corpora, tmp_path, monkeypatch):
    decodes, decode, logs = [], Engine._decode, []
    monkeypatch.setattr(Engine, "_decode", lambda *args: decodes.append(len(args[2])) or decode(*args))
    objectives = [BackTranslation("cc", "aa", batch_size=5, drop_unusable=False)]
    for pooled in (1, 3):
        options = {"max_steps": 7, "logging_steps": 1, "learning_rate": 0, "pooled_rounds": pooled}
        trainer = trainer_for(toy.random_model(corpora), corpora, objectives, tmp_path, **options)
        trainer.train()
        logs.append(losses(trainer, objectives[0]))
    assert decodes == [5] * 7 + [15, 15, 5]
    assert logs[0] == pytest.approx(logs[1], rel=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"update": "sequential", "gradient_accumulation_steps": 2}, {"pooled_rounds": 6}]
)
def test_resumed_equals_uninterrupted(corpora, tmp_path, options):
    objectives = [
        Denoising("aa", **SMALL),
        BackTranslation("cc", "aa", search=Search(sample=True), **GENERATED),
        RABT("aa", "bb", "cc", **GENERATED),
    ]
    options = {"max_steps": 9, "save_strategy": "steps", "save_steps": 4, **options}
    whole = trainer_for(fresh(corpora, dropout=0.2), corpora, objectives, tmp_path, **options)
    whole.train()
    saved = sorted(int(path.name.split("-")[1]) for path in tmp_path.glob("checkpoint-*"))
    assert saved == ([6, 9] if len(options) > 3 else [4, 8, 9])  # Checkpoints wait for the next decode.
    resumed = trainer_for(fresh(corpora, dropout=0.2), corpora, objectives, tmp_path, **options)
    resumed.train(str(tmp_path / f"checkpoint-{saved[0]}"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


QUICKER = {"muon": True, "shared_spelling": True, "softmax_tokens": 16, "mixed_lengths": True}


def test_the_planned_shortcuts_learn_and_resume_exactly(corpora, tmp_path):
    objective = Supervised("aa", "bb", **SMALL)
    options = {"save_strategy": "steps", "save_steps": 4, "guide_attention": True, **QUICKER}
    whole, resumed = (
        trainer_for(fresh(corpora), corpora, [objective], tmp_path, **options) for _ in range(2)
    )
    whole.train()
    assert losses(whole, objective)[-1] < 0.8 * losses(whole, objective)[0]
    resumed.train(str(tmp_path / "checkpoint-8"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_checkpointing_activations_changes_nothing(corpora, tmp_path):
    models = [fresh(corpora, dropout=0.2) for _ in range(2)]
    models[1].gradient_checkpointing_enable()
    for model in models:
        objectives = every_objective(*toy.LANGUAGES)[1:6]
        trainer_for(
            model, corpora, objectives, tmp_path, max_steps=2, optim="sgd", guide_attention=True
        ).train()
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


def test_bf16_is_close_to_fp32(corpora, tmp_path):
    objectives = [Supervised("aa", "bb", **SMALL), RABT("aa", "bb", "cc", **GENERATED)]
    trainers = [trainer_for(fresh(corpora), corpora, objectives, tmp_path, max_steps=1, logging_steps=1)]
    trainers[0].train()
    trainers.append(
        trainer_for(fresh(corpora), corpora, objectives, tmp_path, max_steps=1, logging_steps=1, bf16=True)
    )
    trainers[1].train()
    full, half = (losses(trainer, objectives[0])[0] for trainer in trainers)
    assert full != half == pytest.approx(full, rel=0.02)


TWO_PROCESSES = """
import os, sys, torch, toy
from datasets import Dataset
from hf_runmt import *
from hf_runmt.objectives import *
from hf_runmt.training import trainer
if sys.argv[3] == "1":  # The processes also take different numbers of passes.
    trainer.CPU_PASS = [1, 10_000][int(os.environ["RANK"])]
corpora = Corpora(sys.argv[1])
args = RunmtTrainingArguments(sys.argv[2], max_steps=3, optim="sgd", learning_rate=0.1, use_cpu=True,
    save_strategy="no", logging_steps=1, gradient_accumulation_steps=int(sys.argv[3]))
model = toy.random_model(corpora)
if sys.argv[4] == "runmt":
    objectives = [Supervised("aa", "bb", batch_size=7), RABT("aa", "bb", "cc", batch_size=4)]
    trainer = RunmtTrainer(model, args, train_dataset=corpora, objectives=objectives)
else:
    pairs = Dataset.from_dict({"source": toy.lines("aa", 90, 1), "target": toy.lines("cc", 90, 1),
        "source_language": ["aa"] * 90, "target_language": ["cc"] * 90,
        "weight": [n / 90 for n in range(1, 91)], "synthetic": [n % 3 > 0 for n in range(90)]})
    trainer = JointTrainer(model, args, train_dataset=pairs, corpora=corpora, batch_size=9)
trainer.train()
if args.process_index == 0:
    torch.save(trainer.model.state_dict(), sys.argv[2] + "/weights")
"""


@pytest.mark.parametrize("method", ["runmt", "joint"])
def test_two_processes_equal_one_that_accumulates(corpora, tmp_path, monkeypatch, method):
    monkeypatch.setenv("PYTHONPATH", str(Path(toy.__file__).parent), prepend=os.pathsep)
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    launchers = {
        "2": [],
        "1": ["-m", "torch.distributed.run", "--nproc_per_node=2", *toy.loopback_rendezvous()],
    }
    for steps, launcher in launchers.items():
        command = [sys.executable, *launcher, tmp_path / "script.py", corpora.folder, tmp_path / steps, steps]
        done = subprocess.run([*command, method], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
    one, two = (torch.load(tmp_path / steps / "weights") for steps in launchers)
    torch.testing.assert_close(one, two, atol=1e-5, rtol=1e-4)
    assert not one["output_bias"].allclose(toy.random_model(corpora).output_bias, atol=1e-3)


def test_a_nan_loss_names_its_objective_and_never_reaches_the_weights(corpora, tmp_path):
    model = fresh(corpora)
    model.decoder.languages.weight.data[1] = math.nan
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(UserError, match="denoising_bb is nan"):
        trainer_for(model, corpora, [Denoising("aa"), Denoising("bb")], tmp_path).train()
    torch.testing.assert_close(model.state_dict(), before, equal_nan=True)


def test_the_best_checkpoint_by_round_trip_is_kept(corpora, tmp_path):
    class Ruin(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            if state.global_step == 20:
                model.output_bias.data[model.config.eos_token_id] = 100

    objectives = [BackTranslation("cc", "aa", **GENERATED), BackTranslation("aa", "cc", **GENERATED)]
    options = {
        "eval_strategy": "steps",
        "eval_steps": 10,
        "save_strategy": "steps",
        "save_steps": 10,
        "load_best_model_at_end": True,
    }
    trainer = trainer_for(fresh(corpora), corpora, objectives, tmp_path, **options)
    trainer.add_callback(Ruin)
    trainer.train()
    assert trainer.state.best_global_step == 10
    metrics = trainer.evaluate()
    assert metrics["eval_score"] == trainer.state.best_metric
    assert {"eval_round_trip_bleu_cc-aa-cc", "eval_round_trip_bleu_aa-cc-aa"} <= set(metrics)


@pytest.mark.parametrize(
    ("objectives", "message"),
    [
        ([], "at least one"),
        ([Supervised("aa", "cc")], "no parallel text in aa-cc"),
        ([BackTranslation("aa", "de")], "Unknown language 'de'"),
    ],
)
def test_objectives_that_cannot_run_are_refused_at_once(corpora, tmp_path, objectives, message):
    with pytest.raises(UserError, match=message):
        trainer_for(fresh(corpora), corpora, objectives, tmp_path)
