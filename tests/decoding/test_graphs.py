"""The GPU's way of decoding. Without a GPU, a trace of the step stands in for its CUDA graph: both fix its
tensors and its Python values when they are made.
"""

import pytest
import toy
from torch.fx.experimental.proxy_tensor import make_fx

from hf_runmt.backbones.native import graphs
from hf_runmt.data.batches import Request, Search
from hf_runmt.decoding import Engine, groups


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
