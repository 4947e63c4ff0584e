"""The GPU's way of decoding. Without a GPU, a trace of the step stands in for its CUDA graph: both fix its
tensors and its Python values when they are made.
"""

import dataclasses

import pytest
import torch
import toy
from torch.fx.experimental.proxy_tensor import make_fx

from hf_runmt import RunmtTrainer, RunmtTrainingArguments, Translator
from hf_runmt.backbones.native import graphs
from hf_runmt.data.batches import Request, Search
from hf_runmt.decoding import Engine, groups
from hf_runmt.objectives import RABT, BackTranslation, Supervised

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def decode(backbone, beams):
    aa, bb = (toy.sentences(backbone, name) for name in ("aa", "bb"))
    search = Search(num_beams=beams, n_best=beams, length_ratio=2)
    replies = Engine(backbone)([Request([aa, bb], "cc", search), Request([bb], "aa", search)])
    return [reply.tolist() for reply in replies]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    def switch(capture):
        monkeypatch.setattr(graphs, "usable", lambda device: graphs._verdicts.get(device, True))
        monkeypatch.setattr(graphs, "capture", capture)
        monkeypatch.setattr(groups, "_keeps_pace", lambda device: False)
        monkeypatch.setattr(groups, "GPU_FEWEST", 8)

    monkeypatch.setattr(graphs, "_verdicts", {})
    return switch


@pytest.mark.parametrize("beams", [1, 3])
def test_replayed_steps_equal_eager_ones(backbone, as_on_a_gpu, beams):
    expected, steps, captures = decode(backbone, beams), [], []
    as_on_a_gpu(lambda step, device: captures.append(0) or make_fx(lambda: step())())
    backbone.model.decoder.register_forward_hook(lambda *_: steps.append(0))
    assert decode(backbone, beams) == expected
    assert list(graphs._verdicts.values()) == [True]
    # For each capture, once eagerly and once to trace. Then there are the first step and the one check.
    assert 4 < len(steps) == 2 * len(captures) + 2


def stale(step, device):
    return step().clone


def failing(step, device):
    raise RuntimeError("no capture here")


@pytest.mark.parametrize(("capture", "reason"), [(stale, "other results"), (failing, "no capture here")])
def test_a_bad_graph_is_given_up_before_it_is_used(backbone, as_on_a_gpu, caplog, capture, reason):
    expected = decode(backbone, 3)
    as_on_a_gpu(capture)
    assert decode(backbone, 3) == decode(backbone, 3) == expected
    assert caplog.text.count(reason) == 1


@needs_gpu
@pytest.mark.parametrize("beams", [1, 3])
def test_a_gpu_replays_graphs_and_equals_the_cpu(backbone, beams):
    expected = decode(backbone, beams)
    backbone.model.cuda()
    assert decode(backbone, beams) == expected
    assert graphs._verdicts[backbone.model.device]


@needs_gpu
def test_a_gpu_trains_in_bf16(corpora, tmp_path):
    model = toy.random_model(corpora, dataclasses.replace(toy.TINY, sampled_softmax=0.1))
    args = RunmtTrainingArguments(str(tmp_path), max_steps=200, learning_rate=1e-2, bf16=True)
    objectives = [Supervised("aa", "bb"), BackTranslation("cc", "aa"), RABT("aa", "bb", "cc")]
    RunmtTrainer(model, args, train_dataset=corpora, objectives=objectives).train()
    output = Translator(model, corpora.tokenizer, bf16=True)(toy.lines("aa", 50, 7), "aa", "bb")
    assert sum(map(str.__eq__, output, toy.lines("bb", 50, 7))) > 30
    assert graphs._verdicts[model.device]
