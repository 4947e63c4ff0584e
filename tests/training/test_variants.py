import re

import pytest
import torch

from hf_runmt import DataSettings, Lexicon, new_model, prepare
from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.cli.train import SAMPLE
from hf_runmt.data.batches import Pairs, Sentences
from hf_runmt.model.normalization import SLOTS
from hf_runmt.training.variants import Variants


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Makes 400 variants of one pair, as text."""
    files = {code: SAMPLE / f"train.en-fr.{code}.xz" for code in ("en", "fr")}
    corpora = prepare(DataSettings(parallel=[files], max_pairs=1500), tmp_path_factory.mktemp("data"))
    backbone = backbone_for(new_model(corpora, ModelSettings(8, 8, 1, 1, 1)), corpora.tokenizer)
    variants = Variants(backbone, Lexicon.induce(corpora, [("en", "fr")]))

    def call(seed):
        torch.manual_seed(seed)
        texts = {"en": "Tom doesn't want 25 books today.", "fr": "Tom ne veut pas 25 livres aujourd'hui."}
        pairs = Pairs(
            *(Sentences.of(backbone.encode_text([texts[x]] * 400, x), x, backbone.vocabulary) for x in texts)
        )
        variants(pairs)
        return list(
            zip(*(backbone.decode_text(side, True) for side in (pairs.source, pairs.target)), strict=True)
        )

    return call


def test_both_sides_change_alike(varied):
    for source, target in varied(0):
        for pattern in (f"[{SLOTS}]", r"\d+", '["“”«»]', "Tom"):
            assert sorted(re.findall(pattern, source)) == sorted(re.findall(pattern, target)), (
                source,
                target,
            )
        assert (source.isupper(), source.endswith(".")) == (target.isupper(), target.endswith("."))


def test_every_kind_occurs_most_rows_stay_and_the_seed_decides(varied):
    sources = [source for source, _ in varied(0)]
    assert sources.count("Tom doesn't want 25 books today.") > 200
    for pattern in (
        f"[{SLOTS}]",
        r"\d{4}",
        "DOESN",
        "Want",
        '[“«"]',
        "’",
        r"y$",
        r"^(?!Tom)[A-Z][a-z]+ doesn",
    ):
        assert any(re.search(pattern, source) for source in sources), pattern
    assert varied(0) == varied(0) != varied(1)
