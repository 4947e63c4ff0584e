"""Vocabulary for characters that a pretrained tokenizer lacks."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from tokenizers import Tokenizer, models, trainers

from hf_runmt.data.vocabulary import rare_pieces
from hf_runmt.model.normalization import BREAK

MOST_PIECES = 4000  # A rule of thumb, as are the 3 uses that a merge needs and the 32 characters of a piece.


def unseen_pieces(
    lines: Sequence[str], known: Collection[str], splitter: Any, normalizer: Any = None
) -> tuple[list[str], list[tuple[str, str]]]:
    """Pieces for the characters of `lines` that are not `known` tokens, commonest first, and their merges.

    Each piece has such a character in it, so text that the tokenizer could spell is split as it was before.
    """
    texts = [normalizer.normalize_str(line) for line in lines] if normalizer else lines
    spelt = "".join(word for word, _ in splitter.pre_tokenize_str(" ".join(sorted(set("".join(texts))))))
    unseen = {character for character in spelt if character not in known}
    if not unseen:
        return [], []
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(vocab_size=MOST_PIECES, min_frequency=3, show_progress=False)
    trainer.max_token_length, texts = 32, [text for text in texts if not unseen.isdisjoint(text)]
    bpe.train_from_iterator(texts, trainer)
    words = [BREAK.join(word for word, _ in splitter.pre_tokenize_str(text)) for text in texts]
    pieces, merges, rare = dict.fromkeys(sorted(unseen)), [], rare_pieces(set(bpe.get_vocab()), [words])
    for first, second in json.loads(bpe.to_str())["model"]["merges"]:
        whole, spellable = first + second, all(part in known or part in pieces for part in (first, second))
        if spellable and whole not in rare and not unseen.isdisjoint(whole):
            merges.append((first, second))
            pieces |= {} if whole in known else {whole: None}
    return list(pieces), merges


def extend_backend(backend: Tokenizer, lines: Sequence[str]) -> Tokenizer:
    """A BPE or Unigram tokenizer with pieces for what it lacks. Every old token keeps its id."""
    vocabulary = backend.get_vocab()
    pieces, merges = unseen_pieces(lines, vocabulary, backend.pre_tokenizer, backend.normalizer)
    saved = json.loads(backend.to_str())
    model, tokens = saved["model"], [*sorted(vocabulary, key=vocabulary.__getitem__), *pieces]
    if model["type"] == "BPE":
        first = max(vocabulary.values()) + 1
        model["vocab"] = vocabulary | {piece: index for index, piece in enumerate(pieces, first)}
        model["merges"] += merges
    else:
        scores = dict(model["vocab"])
        lowest = min(scores.values())
        model["vocab"] = [(token, scores.get(token, lowest)) for token in tokens]
    return Tokenizer.from_str(json.dumps(saved))
