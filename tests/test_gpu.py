"""What only a GPU can show. `make gpu-test` runs these."""

import json

import pytest
import torch
import toy
from safetensors.torch import load_file

from hf_runmt import RunmtTrainer, Translator
from hf_runmt.backbones.base import Term
from hf_runmt.backbones.native import graphs
from hf_runmt.data.batches import Pairs, Request, Search, Sentences
from hf_runmt.decoding import Engine

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TINY = ["--d_model=64", "--encoder_layers=1", "--decoder_layers=1", "--deduplicate=false"]


def decode(backbone, beams):
    aa, bb = (toy.sentences(backbone, name) for name in ("aa", "bb"))
    search = Search(num_beams=beams, n_best=beams, length_ratio=2)
    replies = Engine(backbone)([Request([aa, bb], "cc", search), Request([bb], "aa", search)])
    return [reply.tolist() for reply in replies]


@pytest.mark.parametrize("beams", [1, 3])
def test_graphs_are_replayed_and_equal_the_cpu(backbone, beams):
    expected = decode(backbone, beams)
    backbone.model.cuda()
    assert decode(backbone, beams) == expected
    assert graphs._verdicts[backbone.model.device]


@pytest.mark.parametrize("beams", [1, 3])
def test_a_stock_model_decodes_as_on_the_cpu(mbart, beams):
    source = Sentences.of(mbart.encode_text(toy.lines("aa", 12, 5), "en"), "en", mbart.vocabulary)
    request = Request([source], "fr", Search(num_beams=beams))
    (expected,) = Engine(mbart)([request])
    mbart.model.cuda()
    assert Engine(mbart)([request])[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("kind", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.15), (torch.float16, 0.03)]
)
def test_gradients_equal_the_cpus(backbone, kind, tolerance):
    pairs = Pairs(*(toy.sentences(backbone, name, 200) for name in ("aa", "bb")))
    model, scale, gradients = backbone.model, 1024, []  # as fp16's scaler would
    for device in ("cpu", "cuda"):
        with torch.autocast("cuda", kind, enabled=kind != torch.float32):
            total, _ = backbone.loss(model.to(device), [Term(pairs, 1 / pairs.token_count, 0.1)])
        parts = torch.autograd.grad(total * scale, list(model.parameters()))
        gradients.append(torch.cat([part.flatten().cpu() for part in parts]))
    assert (gradients[1] - gradients[0]).norm() < tolerance * gradients[0].norm()


def files(data, method):
    def named(flag, group):
        return [flag, *(f"{language}={path}" for language, path in group.items())]

    plain = {"bb": toy.write(data.mono[0]["cc"].with_name("mono.bb"), toy.lines("bb", 500, 9))}
    pairs, test = named("--parallel", data.parallel[0]), named("--test", data.test[0])
    return [*pairs, *test, *named("--mono", plain if method == "joint" else data.mono[0]), "--method", method]


@pytest.mark.parametrize("precision", ["--bf16", "--fp16"])
@pytest.mark.parametrize(
    ("method", "target"), [("supervised", "bb"), ("joint", "bb"), ("runmt", "cc"), ("unmt", "cc")]
)
def test_each_method_learns(cli, data, tmp_path, method, target, precision):
    words = [
        *files(data, method),
        *TINY,
        "--max_steps",
        300,
        "--round_tokens",
        2000,
        "--learning_rate",
        5e-3,
        precision,
        "true",
    ]
    if method == "joint":
        words[words.index("--test") + 3 : words.index("--mono")] = []  # It has no text in cc.
    status, _, err = cli("train", *words, "--output_dir", tmp_path)
    assert status == 0, err
    assert "without a CUDA graph" not in err
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert next(row["bleu"] for row in scores if (row["source"], row["target"]) == ("aa", target)) > 60
    lines = toy.lines("aa", 50, 7)
    here, there = (Translator.from_pretrained(tmp_path, d)(lines, "aa", target) for d in ("cuda", "cpu"))
    assert sum(map(str.__eq__, here, there)) >= 49


@pytest.mark.parametrize("precision", ["--bf16", "--fp16"])
def test_an_interrupted_run_resumes(cli, data, tmp_path, monkeypatch, precision):
    words = ["train", *files(data, "runmt"), *TINY, "--max_steps", 24, "--save_steps", 4, precision, "true"]
    words += ["--eval_strategy", "no", "--learning_rate", 1e-3]
    assert cli(*words, "--output_dir", tmp_path / "whole")[0] == 0
    steps, step = [], RunmtTrainer.training_step

    def interrupted(self, *args, **options):
        steps.append(self.state.global_step)
        if len(steps) == 19:
            raise KeyboardInterrupt
        return step(self, *args, **options)

    monkeypatch.setattr(RunmtTrainer, "training_step", interrupted)
    assert [cli(*words, "--output_dir", tmp_path / "resumed")[0] for _ in range(2)] == [130, 0]
    assert steps[18:20] == [6, 4]
    whole, resumed, first = (
        torch.cat(
            [each.flatten().float() for each in load_file(tmp_path / name / "model.safetensors").values()]
        )
        for name in ("whole", "resumed", "whole/stages/1-lexicon/model")
    )
    # A GPU adds some gradients in no fixed order, so the two runs are close and not equal.
    assert (whole - resumed).norm() < 0.2 * (whole - first).norm()
