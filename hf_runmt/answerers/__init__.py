"""What translates when an objective or a `Translator` asks: the model, a lexicon, or another teacher."""

from hf_runmt.answerers.base import ANSWERERS, Answerer, ByModel, Material
from hf_runmt.answerers.word_by_word import WordByWord
from hf_runmt.data.batches import Hypotheses, Hypothesis

__all__ = ["ANSWERERS", "Answerer", "ByModel", "Hypotheses", "Hypothesis", "Material", "WordByWord"]
