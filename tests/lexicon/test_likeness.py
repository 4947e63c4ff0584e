import random

import pytest
import torch
import toy

from hf_runmt import DataSettings, prepare
from hf_runmt.lexicon.spelling import shared_parts
from hf_runmt.lexicon.usage import usage_vectors


def test_forms_of_a_word_share_parts_whatever_their_case_and_accents():
    tokens = [" école", " Ecole", " écoles", " maison", "ᏣᎳᎩ", "ᏣᎳ", "<0x41>", " 12", "."]
    parts = shared_parts(tokens).toarray()
    likeness = parts @ parts.T
    assert likeness[0, 1] == pytest.approx(1)
    assert min(likeness[0, 2], likeness[4, 5]) > 0.8 > 0.4 > likeness[0, 3]
    assert not parts[6:].any()
    assert shared_parts([".", "a"]).shape == (2, 0)


def test_words_with_the_same_neighbours_get_the_nearest_vectors(tmp_path):
    rng, words = random.Random(0), list(toy.WORDS["aa"].values())
    kinds = [words[at : at + 4] for at in range(0, 20, 4)]
    lines = [" ".join(["So", *map(rng.choice, kinds)]) for _ in range(600)]
    files = [{name: toy.write(tmp_path / name, each)} for name, each in (("aa", lines), ("bb", ["Oh."]))]
    corpora = prepare(DataSettings(mono=files), tmp_path / "data")
    torch.manual_seed(0)
    vectors = usage_vectors(corpora, 6)
    ours = vectors[corpora.tokenizer.convert_tokens_to_ids([" " + word for word in words[:20]])]
    assert ((ours @ ours.T).topk(4).indices // 4 == torch.arange(20)[:, None] // 4).all()
    assert not vectors[corpora.vocabulary.pad_id].any()
