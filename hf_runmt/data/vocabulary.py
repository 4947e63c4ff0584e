"""Learns the vocabulary that all languages share, and describes the tokens of any tokenizer.

A tokenizer is published with its model. So that it gives away no rare name, it lists a word or a piece of
one only if two different lines of one language have it.
"""

import collections
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import regex
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch import Tensor

from hf_runmt.auto import RunmtTokenizer
from hf_runmt.data.batches import Vocabulary
from hf_runmt.model.languages import canonical_language
from hf_runmt.model.normalization import BREAK, CAPITAL, JOIN, first_word, is_unspaced, mark, with_case_mark
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS
from hf_runmt.text.languages import same_languages

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
UNKNOWN = " <unk>"
ALPHABET_SHARE = 0.75  # of the learned tokens, the most that may be single characters: a judgement
FOREIGN_RATIO = 50  # times commoner in another language, for a token to count as foreign: a judgement
MAX_CAPITALIZED = 5000  # words for each language: a judgement, which keeps the tokenizer's settings small
# A word with its eliding apostrophe, one digit, or one other character; each with the space before it.
_PIECE = rf" ?[\p{{L}}\p{{M}}\x{{200c}}\x{{200d}}]+(?:['’]{JOIN})?| ?[^ ]{JOIN}?"
_INNER_WORD = regex.compile(r"(?<=[\p{L}\p{N},] )\p{L}[\p{L}\p{M}]*")
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{M}\p{N}\u200c\u200d]|<0x(?!7F)[2-9A-F].>$|['’]\x01")
_NAME_CHARACTER = regex.compile(rf"{CAPITAL}|[\p{{N}}\p{{Sc}}\p{{So}}%]")
Samples = Mapping[str, Sequence[str]]  # normalised lines, by language


def default_vocab_size(words: int, languages: int) -> int:
    """The number of tokens to learn from this many `words`. A small text may yield fewer.

    It grows with the square root of the text. The factor, and the limits in tokens, are judgements.
    """
    size = min(9 * math.sqrt(words * languages), 60_000)
    return max(6144, 256 * round(size / 256))


class Marked:
    """Samples of each language, rewritten by `mark` for the tokenizer, and the rules that were used."""

    def __init__(
        self,
        samples: Samples,
        moses: bool = False,
        without_diacritics: Sequence[str] = (),
        case_marks: bool = True,
    ) -> None:
        self.moses, self.without_diacritics, self.case_marks = moses, without_diacritics, case_marks
        self.capitalized = {language: _capitalized_words(lines) for language, lines in samples.items()}
        self.lines: dict[str, list[str]] = {}
        for language, lines in samples.items():
            rules = set(self.capitalized[language]), moses, language in without_diacritics
            if case_marks:  # The marks themselves are spelt as bytes, so nothing is learned for them.
                lines = [with_case_mark(line, rules[0])[1] for line in lines]
            self.lines[language] = [mark(line, language, *rules) for line in lines]
        words = pre_tokenizers.Split(Regex(" ?[^ ]+" if moses else _PIECE), "isolated")
        self.splitter = pre_tokenizers.Sequence([pre_tokenizers.Split(BREAK, "removed"), words])

    def words(self, line: str) -> list[str]:
        return [word for word, _ in self.splitter.pre_tokenize_str(line)]


def train_tokenizer(
    samples: Samples,
    sizes: Mapping[str, int],
    vocab_size: int,
    upsampling: float,
    whole_words: bool = False,
    moses: bool = False,
    without_diacritics: Sequence[str] = (),
) -> RunmtTokenizer:
    """Learn a tokenizer from normalised `samples` of texts that have `sizes`. See `DataSettings`."""
    marked = Marked(samples, moses, without_diacritics, case_marks=not (moses or whole_words))
    text = _upsampled(marked.lines, sizes, upsampling)
    backend = _whole_words(text, marked, vocab_size) if whole_words else _bpe(text, marked, vocab_size)
    return finish_tokenizer(backend, marked)


def finish_tokenizer(backend: Tokenizer, marked: Marked) -> RunmtTokenizer:
    """Wrap a learned vocabulary as a Transformers tokenizer that follows the rules of `marked`."""
    backend.pre_tokenizer = marked.splitter
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    eos = SPECIAL_TOKENS["eos_token"]
    special = [(eos, backend.token_to_id(eos))]
    backend.post_processor = processors.TemplateProcessing(single=f"$A {eos}", special_tokens=special)
    rules: dict[str, Any] = {"moses": marked.moses, "without_diacritics": marked.without_diacritics}
    rules["case_marks"] = marked.case_marks
    return RunmtTokenizer(list(marked.capitalized), marked.capitalized, tokenizer_object=backend, **rules)


def _bpe(lines: Iterable[str], marked: Marked, size: int) -> Tokenizer:
    """Learn pieces of words by byte-pair encoding, and drop those that only one line has."""
    reserved = [*SPECIAL_TOKENS.values(), *BYTE_TOKENS]
    # We choose the characters, since the trainer would break ties between rare ones differently on each run.
    counts = collections.Counter("".join(itertools.chain(*marked.lines.values())).replace(BREAK, ""))
    room = int(ALPHABET_SHARE * (size - len(reserved)))
    alphabet = sorted(counts, key=lambda character: (-counts[character], character))[:room]
    # The limit of 32 characters for a token is a judgement.
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, max_token_length=32, show_progress=False)
    trainer.special_tokens = reserved
    trainer.initial_alphabet, trainer.limit_alphabet = alphabet, len(alphabet)
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = marked.splitter
    bpe.train_from_iterator(lines, trainer)
    ids, merges = bpe.get_vocab(), json.loads(bpe.to_str())["model"]["merges"]
    kept = ids.keys() - rare_pieces(ids.keys() - {*reserved, *alphabet}, marked.lines.values())
    vocabulary = dict(zip(sorted(kept, key=ids.__getitem__), itertools.count()))
    merges = [(first, second) for first, second in merges if first + second in kept]
    # In the new tokenizer, the bytes are plain entries of the vocabulary and not special tokens.
    return Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))


def _whole_words(lines: Iterable[str], marked: Marked, size: int) -> Tokenizer:
    """Learn a vocabulary of the commonest words, among those that two lines of one language have."""
    spreads = (_lines_with(sample, marked.words) for sample in marked.lines.values())
    recurring = {word for spread in spreads for word in spread if spread[word] > 1}
    counts = collections.Counter(word for line in lines for word in marked.words(line) if word in recurring)
    tokens = dict.fromkeys([*SPECIAL_TOKENS.values(), UNKNOWN, *dict(counts.most_common(size))])
    return Tokenizer(models.WordLevel(dict(zip(tokens, range(size), strict=False)), UNKNOWN))


def _lines_with(lines: Iterable[str], words: Callable[[str], list[str]]) -> collections.Counter[str]:
    """The number of different `lines` that have each word."""
    return collections.Counter(word for line in set(lines) for word in set(words(line)))


def rare_pieces(pieces: set[str], samples: Iterable[Sequence[str]]) -> set[str]:
    """The `pieces` of words that no sample has in two different lines."""
    recurring, rare_texts = [], []
    for lines in samples:  # Searching whole lines is slow, so each distinct word is searched once.
        words = pc.split_pattern(pc.replace_substring(list(set(lines)), " ", BREAK + " "), BREAK)
        table = pa.table({"word": words.flatten(), "line": pc.list_parent_indices(words)})
        table = table.group_by("word").aggregate([("line", "min"), ("line", "max")])
        in_one_line = pc.field("line_min") == pc.field("line_max")
        recurring += table.filter(~in_one_line)["word"].to_pylist()
        by_line = table.filter(in_one_line).group_by("line_min").aggregate([("word", "list")])["word_list"]
        rare_texts.append("\n".join(pc.binary_join(by_line, BREAK).to_pylist()) + "\n")
    recurring_text = BREAK.join(recurring)
    rare = {piece for piece in pieces.difference(recurring) if piece not in recurring_text}
    for text in rare_texts:  # A piece may still be in the rare words of two lines.
        rare -= {p for p in rare if (at := text.find(p)) >= 0 and text.find(p, text.index("\n", at)) >= 0}
    return rare


def _upsampled(samples: Samples, sizes: Mapping[str, int], power: float) -> Iterator[str]:
    """Repeat or cut the samples, so that each language's share of the bytes follows its size to `power`."""
    volumes = {language: sum(len(line.encode()) for line in lines) for language, lines in samples.items()}
    largest = max(samples, key=sizes.__getitem__)
    for language, lines in samples.items():
        wanted = volumes[largest] * (sizes[language] / sizes[largest]) ** power
        count = math.ceil(len(lines) * wanted / volumes[language])
        yield from itertools.islice(itertools.cycle(lines), count)


def _capitalized_words(lines: Sequence[str]) -> list[str]:
    """The words that mostly have a capital inside a sentence too, such as names and English "I"."""
    inner = _lines_with(lines, _INNER_WORD.findall)
    opening = collections.Counter(word for line in set(lines) if line.count(word := first_word(line)) == 1)
    words = [word for word in inner if word.istitle() and inner[word] > inner[word.lower()]]
    words = [word for word in words if inner[word] + opening[word] > 1]
    return sorted(sorted(words, key=lambda word: (-opening[word], -inner[word], word))[:MAX_CAPITALIZED])


def token_strings(tokenizer: Any) -> list[str]:
    return [token or "" for token in tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))]


def describe_vocabulary(tokenizer: Any) -> Vocabulary:
    tokens = token_strings(tokenizer)
    special = set(tokenizer.all_special_ids)
    continues = [bool(_WORD_CHARACTER.match(token)) and not is_unspaced(token) for token in tokens]
    return Vocabulary(
        pad_id=tokenizer.pad_token_id,
        eos_id=tokenizer.eos_token_id,
        mask_id=tokenizer.unk_token_id if tokenizer.mask_token_id is None else tokenizer.mask_token_id,
        ordinary_ids=torch.tensor([index for index in range(len(tokens)) if index not in special]),
        continues_word=torch.tensor(continues),
    )


def name_tokens(tokenizer: Any) -> Tensor:
    """Which tokens have a capital, digit or symbol, as [vocabulary]. Bytes count: they spell new scripts."""
    return torch.tensor([bool(_NAME_CHARACTER.search(token)) for token in token_strings(tokenizer)])


def foreign_tokens(counts: Tensor) -> Tensor:
    """Which tokens are far commoner in another language. Like `counts`, it is [languages, vocabulary]."""
    shares = counts / counts.sum(1, keepdim=True)
    return shares.amax(0) > FOREIGN_RATIO * shares


def encode_lines(tokenizer: Any, lines: Sequence[str], language: str) -> list[list[int]]:
    """Turn normalised lines into ids, without special tokens, by our tokenizer or another family's."""
    if isinstance(tokenizer, RunmtTokenizer):
        return tokenizer.encode_lines(lines, language)
    if not lines:
        return []
    # Only Marian's has a `target_lang`, and it splits that language by a model of its own.
    target = getattr(tokenizer, "target_lang", None)
    side = "text_target" if target and same_languages(language, [canonical_language(target)]) else "text"
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    return tokenizer(**{side: list(lines)}, **options).input_ids
