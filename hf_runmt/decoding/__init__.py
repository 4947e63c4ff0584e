"""What answers translation requests: the model, through the engine, or a lexicon."""

from collections.abc import Callable, Sequence

from hf_runmt.answerers.word_by_word import WordByWord
from hf_runmt.data.batches import Hypotheses, Request
from hf_runmt.decoding.engine import Engine

__all__ = ["Engine", "Responder", "WordByWord"]

Responder = Callable[[Sequence[Request]], list[Hypotheses]]
