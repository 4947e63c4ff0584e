"""A teacher, a kind of stage, a model family and a setting, each added from outside the package."""

import dataclasses
import json
import signal

import pytest
import torch
import toy
from transformers import AutoModelForSeq2SeqLM, BartConfig, BartForConditionalGeneration, Trainer

from hf_runmt import DataSettings, Translator
from hf_runmt.answerers import ANSWERERS, Answerer, Hypotheses, Hypothesis
from hf_runmt.backbones import BACKBONES, Frame, StockBackbone, load_model
from hf_runmt.backbones.loading import save_model
from hf_runmt.config import reading, recipe
from hf_runmt.training.stages import STAGES, Stage

TINY = "model: {d_model: 16, ffn_dim: 16, encoder_layers: 1, decoder_layers: 1, num_beams: 1}"


@pytest.fixture(autouse=True)
def registries():
    before = [(registry, dict(registry)) for registry in (ANSWERERS, STAGES, BACKBONES)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pytest.fixture
def train(cli, tmp_path):
    toy.write_data(tmp_path, 60)

    def call(stages, *words, model=TINY):
        data = "data: {parallel: {aa: train.aa, bb: train.bb}, mono: {cc: mono.cc}}"
        toy.write(
            tmp_path / "recipe.yaml", [data, model, "training: {eval_strategy: no}", f"stages: [{stages}]"]
        )
        return cli("train", tmp_path / "recipe.yaml", *words, "--output_dir", tmp_path / "run")

    return call


def supervised(steps=2):
    return f"{{name: first, steps: {steps}, objectives: [{{name: supervised, source: aa, target: bb}}]}}"


def test_a_teacher(train, tmp_path):
    asked = []

    class Reversing(Answerer):
        name = "reversing"

        def __call__(self, requests):
            asked.extend(request.into for request in requests)
            found = ([[Hypothesis(ids[::-1])] for ids in each.sources[0].tolist()] for each in requests)
            return list(map(Hypotheses.answering, requests, found))

    stage = "{name: first, steps: 3, answers: reversing, objectives: [{name: bt, language: cc, via: aa}]}"
    assert train(stage)[0] == 0
    assert asked == ["aa"] * 3
    backbone, (line,) = Translator.from_pretrained(tmp_path / "run").backbone, toy.lines("cc", 1, 0)
    assert Translator(Reversing(backbone))([line], "cc", "cc")[0].startswith(".")


def test_a_kind_of_stage(train, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Scaling(Stage):
        factor: float = 1.0
        kind = "scaling"

        def train(self, models, context):
            (model, tokenizer), folder = load_model(models[""]), context.folder / "stages" / f"2-{self.name}"
            model.output_bias.data *= self.factor
            save_model(model, tokenizer, folder / "model")
            return {"": folder / "model"}

    for _ in range(2):  # The second time, its saved plan is read back.
        assert train(supervised() + ", {name: last, steps: 1, scaling: true, factor: 3}")[0] == 0
    first, last = (load_model(tmp_path / name)[0].output_bias for name in ("run/stages/1-first/model", "run"))
    assert first.any()
    torch.testing.assert_close(last, 3 * first)


def test_a_model_family(train, mbart, tmp_path):
    class Bart(StockBackbone):
        def _frames_by_language(self):
            end = self.tokenizer.eos_token_id
            return {code: Frame([], [end], [end, 4 + number]) for number, code in enumerate(toy.LANGUAGES)}

    BACKBONES["bart"] = Bart
    shape = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads")}
    model = BartForConditionalGeneration(BartConfig(vocab_size=len(mbart.tokenizer), d_model=16, **shape))
    save_model(model, mbart.tokenizer, tmp_path / "base")
    status, _, err = train(supervised(), "--init", tmp_path / "base", model="")
    assert status == 0, err
    trained = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run")
    assert not torch.equal(trained.lm_head.weight, model.lm_head.weight)
    assert len(Translator.from_pretrained(tmp_path / "run")(toy.lines("aa", 2, 0), "aa", "bb")) == 2


def test_a_run_resumes_after_a_release_adds_a_setting(train, tmp_path, monkeypatch):
    steps, step = [], Trainer.training_step

    def stopping(*args, **options):
        steps.append(0)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(*args, **options)

    monkeypatch.setattr(Trainer, "training_step", stopping)
    assert train(supervised(4))[0] == 143
    newer = dataclasses.make_dataclass("Newer", [("shuffled", bool, False)], bases=(DataSettings,))
    monkeypatch.setitem(recipe.Recipe.__annotations__, "data", newer)
    monkeypatch.setitem(reading._SECTIONS, "data", newer)
    toy.assert_refused(train(supervised(4), "--shuffled"), "different data settings")
    assert train(supervised(4))[0] == 0
    assert json.loads((tmp_path / "run/stages/1-first/trainer_state.json").read_text())["global_step"] == 4
