"""Answerers that follow a rule, on a real vocabulary, so that tests know what the model wrote."""

import functools
import tempfile
from pathlib import Path

from hf_runmt import DataSettings, Translator, new_model, prepare
from hf_runmt.answerers import Answerer, Hypotheses, Hypothesis
from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.cli.train import SAMPLE


@functools.cache
def english_and_french():
    files = {code: SAMPLE / f"train.en-fr.{code}.xz" for code in ("en", "fr")}
    with tempfile.TemporaryDirectory() as folder:
        corpora = prepare(DataSettings(parallel=[files], max_pairs=4000), Path(folder))
        model = new_model(corpora, ModelSettings(8, 8, 1, 1, 1))
        model.config.trained_length = 40
        return model, corpora.tokenizer


def scripted(rule=str, slots=True, habits=None, **options):
    """A translator whose model writes `rule(text)`. Its `asked` lists what the model read."""
    model, tokenizer = english_and_french()
    model.config.slots = slots
    backbone = backbone_for(model, tokenizer)
    if habits is not None:
        backbone.habits = type(backbone.habits)(habits, backbone._guess_writing)

    class Scripted(Answerer):
        def __call__(self, requests):
            replies = []
            for request in requests:
                texts = backbone.decode_text(request.sources[0], keep_slots=True)
                translator.asked += texts
                rows = backbone.encode_normalized(list(map(rule, texts)), request.into)
                replies.append(Hypotheses.answering(request, [[Hypothesis(ids, -1.0)] for ids in rows]))
            return replies

    translator = Translator(Scripted(backbone), **options)
    translator.asked = []
    return translator


def word_by_word(words):
    """A rule that swaps some words, and leaves the rest."""

    def rule(text):
        found = [words.get(word.lower(), word) for word in text[:-1].split()]
        return " ".join(found)[:1].upper() + " ".join(found)[1:] + text[-1]

    return rule
