import math

import pytest
import torch
import toy
from datasets import concatenate_datasets, load_dataset
from reference import Reference

from hf_runmt.data.batches import Hypotheses
from hf_runmt.decoding import Engine
from hf_runmt.training.joint import e_step as module
from hf_runmt.training.joint.e_step import back_translate, e_step, weigh
from hf_runmt.training.joint.settings import JointSettings


def settings(**options):
    return JointSettings(
        ("aa", "cc"), **{"k": 3, "beam": 4, "sample": False, "weights": "softmax", **options}
    )


def test_weights(backbone):
    text = toy.sentences(backbone, "aa", 6)
    chances, usable = torch.tensor([0.3, 0.2, 0.1, 0.5, 0.4, 0.1]), torch.tensor([1, 0, 1, 0, 0, 0]).bool()
    found = Hypotheses(text.ids, text.lengths, "aa", text.vocabulary, None, chances.log(), None, usable)
    per_token = [0.3 ** (1 / (text.lengths[0].item() + 1)), 0, 0.1 ** (1 / (text.lengths[2].item() + 1))]
    for weighting, expected in [("softmax", [0.75, 0, 0.25]), ("per_token", per_token), ("none", [1, 0, 1])]:
        assert weigh(found, 3, weighting).tolist() == pytest.approx([*expected, 0, 0, 0])


@pytest.mark.parametrize("sample", [False, True])
def test_scores_equal_teacher_forcing(backbone, monkeypatch, sample):
    backbone.model.config.use_vocabulary_mask = False
    backbone.model.output_bias.data[[0, 1, 3]] = -100  # Searches never write these.
    # Ids in place of text, as a random model's spelling need not encode back to the same tokens.
    monkeypatch.setattr(
        backbone, "decode_text", lambda text: [" ".join(map(str, ids)) for ids in text.tolist()]
    )
    rows = back_translate(
        Engine(backbone), toy.sentences(backbone, "cc", 5), "aa", settings(sample=sample)
    ).to_pylist()
    assert [row["rank"] for row in rows] == [0, 1, 2] * 5
    assert len({(row["source"], row["target"]) for row in rows}) > 10
    for row in rows:
        read, written = ([int(token) for token in row[side].split()] for side in ("target", "source"))
        mean = Reference(backbone.model).loss([("cc", read)], [("aa", written)]).item()
        assert row["tokens"] == len(written) + 1
        assert row["score"] == pytest.approx(-mean * row["tokens"], abs=1e-3)


def test_a_model_that_only_loops_gets_no_weight(backbone):
    backbone.model.output_bias.data[backbone.encode_text(toy.lines("aa", 1, 0), "aa")[0][0]] = 100
    table = back_translate(Engine(backbone), toy.sentences(backbone, "cc"), "aa", settings(k=1))
    assert set(table["weight"].to_pylist()) == set(table["usable"].to_pylist()) == {0}


def test_files_open_as_text_and_only_missing_ones_are_made_again(backbone, corpora, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SHARD_SENTENCES", (8, 8))
    chosen = settings(sample=True, iteration_sentences=20)
    arguments = backbone, corpora.unpaired("cc", "aa"), "cc", "aa", chosen, tmp_path / "pairs"
    made = concatenate_datasets(e_step(*arguments)).to_list()
    opened = load_dataset(
        "arrow", data_dir=str(tmp_path / "pairs"), split="train", cache_dir=str(tmp_path / "cache")
    )
    assert opened.to_list() == made
    assert len(made) == 60
    assert {row["target"] for row in made} < set(toy.lines("cc", 3000, 2))
    for start in range(0, 60, 3):
        assert sum(row["weight"] for row in made[start : start + 3]) == pytest.approx(
            float(any(row["usable"] for row in made[start : start + 3]))
        )
    (tmp_path / "pairs" / "aa-cc-00001.arrow").unlink()
    asked = []
    monkeypatch.setattr(
        module, "back_translate", lambda *args: asked.append(len(args[1])) or back_translate(*args)
    )
    assert concatenate_datasets(e_step(*arguments)).to_list() == made
    assert asked == [8]


@pytest.mark.parametrize("most", [None, 1000, 333])
def test_iterations_take_turns_through_all_the_text_in_order_of_length(corpora, tmp_path, most):
    (corpus,) = corpora.unpaired("cc", "aa")
    seen = set()
    for iteration in range(math.ceil(len(corpus) / (most or len(corpus)))):
        rows = [
            row
            for shard in module._shards([corpus], most, tmp_path)
            for part in shard.rows(iteration)
            for row in part
        ]
        lengths = list(map(len, corpus.read("cc", torch.tensor(rows).numpy())))
        assert len(set(rows)) == len(rows) == (most or len(corpus))
        assert lengths == sorted(lengths)
        seen.update(rows)
    assert len(seen) == len(corpus)
