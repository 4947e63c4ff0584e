"""Signs of failure that need no references, and what they mean."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

import regex
import torch

from hf_runmt.backbones import Backbone
from hf_runmt.data.batches import Direction, Sentences
from hf_runmt.decoding.engine import loops
from hf_runmt.evaluation.metrics import score
from hf_runmt.evaluation.testing import Aligned, Sets
from hf_runmt.model.normalization import UNSPACED_SCRIPTS, normalize
from hf_runmt.objectives import MLM
from hf_runmt.translator import Translator

MASKED_AT_ONCE = 64  # sentences in a batch
MOST_DIRECTIONS = 100  # Of a model with more, only those between the given languages are diagnosed.
COPIED_SHARE = 0.8  # A sentence is a copy if this much of it is the source's words.
_LETTERS = regex.compile(rf"[{UNSPACED_SCRIPTS}]{{1,2}}|(?:(?![{UNSPACED_SCRIPTS}])[\p{{L}}\p{{M}}])+")

Row = dict[str, Any]

# The thresholds are judgements. The first that applies names the failure, as it distorts the later ones.
_FAILURES = [
    (
        "silent",
        lambda row: row["length_ratio"] < 0.3,
        "The model is nearly silent: its output is {length_ratio:.0%} as long as its input. "
        "Train for longer, or with a lower --learning_rate.",
    ),
    (
        "looping",
        lambda row: row["repetition"] > 0.25,
        "The model loops: {repetition:.0%} of its sentences repeat themselves. "
        "Train for longer, or with a lower --learning_rate.",
    ),
    (
        "copying",
        lambda row: row["copy_rate"] > 0.4,
        "The model copies its input, in {copy_rate:.0%} of sentences. Check that the files are in the "
        "languages named, and start from the lexicon or give denoising less weight.",
    ),
    (
        "wrong language",
        lambda row: row.get("off_target", 0) > 0.3,
        "The model answers in the wrong language: with the mask off, {off_target:.0%} of its tokens "
        "belong to another. Train for longer, check the {target} text for other languages, and keep the "
        "mask on.",
    ),
    (
        "meaningless",
        lambda row: row.get("bt_bleu", math.inf) < 2,
        "The output says little about the input: BT-BLEU is {bt_bleu:.1f}. "
        "Train for longer, or give more text, on like subjects in each language.",
    ),
]


def diagnose(translator: Translator, sets: Sets, most: int, num_beams: int | None = 1) -> list[Row]:
    """A row for each trained direction that `sets` has a source for, and each language that had MLM.

    It reads the first `most` lines of a set. A direction that fails has its `problem` and a `message`.
    """
    sets = [{x: [normalize(line, x) for line in texts[x][:most]] for x in texts} for texts in sets]
    translator = translator.unguarded()  # Mending would hide the failures.
    unmasked, rows = translator.without_mask(), []
    given, directions = set(itertools.chain(*sets)), translator.directions
    for source, target in directions:
        if target not in given and len(directions) > MOST_DIRECTIONS:
            continue
        if found := sorted((texts for texts in sets if source in texts), key=len, reverse=True):
            row = _measure((translator, unmasked), found[0], (source, target), num_beams)
            name, message = next(((name, text) for name, fails, text in _FAILURES if fails(row)), (None, ""))
            rows.append(row | ({"problem": name, "message": message.format(**row)} if name else {}))
    return rows + diagnose_masked(translator.backbone, sets, most)


def diagnose_masked(backbone: Backbone, sets: Sequence[Aligned], most: int) -> list[Row]:
    """A row for each language in which the model was trained to fill in masked text."""
    rows = []
    for language in backbone.masked_languages:
        if lines := next((texts[language] for texts in sets if language in texts), None):
            rows += _masked_scores(backbone, lines[:most], language)
    return rows


def _measure(translators: Sequence[Translator], texts: Aligned, way: Direction, num_beams: int | None) -> Row:
    def encoded(lines: Sequence[str], language: str) -> Sentences:
        return Sentences.of(backbone.encode_text(lines, language), language, backbone.vocabulary)

    def bleu(hypotheses: Sequence[str], references: Sequence[str], language: str) -> float:
        return score(hypotheses, [references], language, ["bleu"])["bleu"]

    (translator, unmasked), (source, target) = translators, way
    backbone, lines, trained = translator.backbone, texts[source], translator.directions
    output = translator(lines, source, target, num_beams=num_beams)
    free = unmasked(lines, source, target, num_beams=1)  # The mask would hide copying and foreign tokens.
    # Output with no word in it is silence, however much punctuation it has.
    spoken = [line if any(map(str.isalnum, line)) else "" for line in output]
    read, written = encoded(lines, source), encoded(spoken, target)
    row: Row = {"source": source, "target": target}
    if (target, source) in trained:
        row["bt_bleu"] = bleu(translator(output, target, source, num_beams=num_beams), lines, source)
    if (foreign := backbone.foreign_tokens(read, target)) is not None:
        tokens = encoded(free, target)
        count = (foreign.gather(1, tokens.ids) & tokens.mask).sum()
        row["off_target"] = float(count / tokens.lengths.sum().clamp(min=1))
    row["copy_rate"] = statistics.fmean(map(_is_copy, lines, free))
    row["repetition"] = float((loops(written) & ~loops(read)).float().mean())
    row["length_ratio"] = float(written.lengths.sum() / read.lengths.sum().clamp(min=1))
    references = [name for name in texts if name != source and (name, target) in trained]
    if references:
        other = translator(texts[references[0]], references[0], target, num_beams=num_beams)
        row["agreement"] = bleu(output, other, target)
    return row


def _is_copy(source: str, output: str) -> bool:
    read, written = set(_LETTERS.findall(source.casefold())), _LETTERS.findall(output.casefold())
    return bool(written) and sum(word in read for word in written) >= COPIED_SHARE * len(written)


def _masked_scores(backbone: Backbone, lines: Sequence[str], language: str) -> list[Row]:
    encoded = [ids[: backbone.positions - 1] for ids in backbone.encode_text(lines, language)]
    losses, right = [], []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # The same tokens are hidden every time.
        for start in range(0, len(encoded), MASKED_AT_ONCE):
            text = Sentences.of(encoded[start : start + MASKED_AT_ONCE], language, backbone.vocabulary)
            logits, labels = backbone.fill(*MLM(language).pairs(text))
            losses += torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none").tolist()
            right += (logits.argmax(1) == labels).tolist()
    if not losses:
        return []
    perplexity = math.exp(min(statistics.fmean(losses), 100))
    return [{"source": language, "mlm_perplexity": perplexity, "mlm_accuracy": statistics.fmean(right)}]
