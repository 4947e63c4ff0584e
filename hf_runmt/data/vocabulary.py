"""Learning the joint vocabulary, and reading facts off any tokenizer's."""

import collections
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import regex
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch import Tensor

from hf_runmt.auto import RunmtTokenizer
from hf_runmt.data.batches import Vocabulary
from hf_runmt.model.languages import canonical_language
from hf_runmt.model.normalization import BREAK, JOIN, first_word, is_unspaced, mark
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS
from hf_runmt.text.languages import same_languages

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
UNKNOWN = " <unk>"
FOREIGN_RATIO = 50
MAX_CAPITALIZED = 5000  # for each language
# A word with its eliding apostrophe, one digit, or one other character; each with the space before it.
_PIECE = rf" ?[\p{{L}}\p{{M}}\x{{200c}}\x{{200d}}]+(?:['’]{JOIN})?| ?[^ ]{JOIN}?"
_INNER_WORD = regex.compile(r"(?<=[\p{L}\p{N},] )\p{L}[\p{L}\p{M}]*")
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{M}\p{N}\u200c\u200d]|<0x..>$|['’]\x01")
_NAME_CHARACTER = regex.compile(r"[\p{Lu}\p{N}\p{Sc}\p{So}%]")


def default_vocab_size(words: int, languages: int) -> int:
    """Grows with the square root of the text, as the number of words seen often enough to learn does.

    A little text stops short of it, once every word that occurs twice is a token.
    """
    size = min(9 * math.sqrt(words * languages), 60_000)
    return max(6144, 256 * round(size / 256))


class Marked:
    """Normalised samples of each language as our tokenizer's model sees them, and the rules behind that."""

    def __init__(
        self,
        samples: Mapping[str, Sequence[str]],
        moses: bool = False,
        without_diacritics: Sequence[str] = (),
    ) -> None:
        self.moses, self.without_diacritics = moses, without_diacritics
        self.capitalized = {language: _capitalized_words(lines) for language, lines in samples.items()}
        self.lines: dict[str, list[str]] = {}
        for language, lines in samples.items():
            rules = set(self.capitalized[language]), moses, language in without_diacritics
            self.lines[language] = [mark(line, language, *rules) for line in lines]
        words = pre_tokenizers.Split(Regex(" ?[^ ]+" if moses else _PIECE), "isolated")
        self.splitter = pre_tokenizers.Sequence([pre_tokenizers.Split(BREAK, "removed"), words])


def train_tokenizer(
    samples: Mapping[str, Sequence[str]],
    sizes: Mapping[str, int],
    vocab_size: int,
    upsampling: float,
    whole_words: bool = False,
    moses: bool = False,
    without_diacritics: Sequence[str] = (),
) -> RunmtTokenizer:
    """Learn a vocabulary from normalised `samples` of languages whose whole texts have `sizes`.

    `DataSettings` explains the other arguments.
    """
    marked = Marked(samples, moses, without_diacritics)
    text = _upsampled(marked.lines, sizes, upsampling)
    if whole_words:
        return finish_tokenizer(_whole_words(text, marked.splitter, vocab_size), marked)
    room = (vocab_size - len(BYTE_TOKENS) - len(SPECIAL_TOKENS)) * 3 // 4
    return finish_tokenizer(_bpe(text, marked.splitter, vocab_size, _alphabet(marked.lines, room)), marked)


def finish_tokenizer(backend: Tokenizer, marked: Marked) -> RunmtTokenizer:
    backend.pre_tokenizer = marked.splitter
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    eos = SPECIAL_TOKENS["eos_token"]
    backend.post_processor = processors.TemplateProcessing(
        single=f"$A {eos}", special_tokens=[(eos, backend.token_to_id(eos))]
    )
    return RunmtTokenizer(
        list(marked.capitalized),
        marked.capitalized,
        moses=marked.moses,
        without_diacritics=marked.without_diacritics,
        tokenizer_object=backend,
    )


def _bpe(lines: Iterable[str], splitter: Any, size: int, alphabet: Mapping[str, Any]) -> Tokenizer:
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[*SPECIAL_TOKENS.values(), *BYTE_TOKENS],
        max_token_length=32,
        show_progress=False,
        **alphabet,
    )
    bpe.train_from_iterator(lines, trainer)
    # Rebuilt, so that the bytes are plain entries of the vocabulary and not special tokens.
    learned = json.loads(bpe.to_str())["model"]
    return Tokenizer(models.BPE(learned["vocab"], list(map(tuple, learned["merges"])), byte_fallback=True))


def _whole_words(lines: Iterable[str], splitter: Any, size: int) -> Tokenizer:
    counts = collections.Counter(word for line in lines for word, _ in splitter.pre_tokenize_str(line))
    tokens = dict.fromkeys(
        [*SPECIAL_TOKENS.values(), UNKNOWN, *(word for word, _ in counts.most_common(size))]
    )
    return Tokenizer(models.WordLevel(dict(zip(tokens, range(size), strict=False)), UNKNOWN))


def _alphabet(marked: Mapping[str, Sequence[str]], limit: int) -> dict[str, Any]:
    """The commonest characters. The trainer would break ties between rare ones differently on each run."""
    counts = collections.Counter("".join(itertools.chain(*marked.values())).replace(BREAK, ""))
    alphabet = sorted(counts, key=lambda character: (-counts[character], character))[:limit]
    return {"initial_alphabet": alphabet, "limit_alphabet": len(alphabet)}


def _upsampled(samples: Mapping[str, Sequence[str]], sizes: Mapping[str, int], power: float) -> Iterator[str]:
    """Lines in which each language's share of the bytes follows its size to `power`."""
    volumes = {language: sum(len(line.encode()) for line in lines) for language, lines in samples.items()}
    largest = max(samples, key=sizes.__getitem__)
    for language, lines in samples.items():
        wanted = volumes[largest] * (sizes[language] / sizes[largest]) ** power
        yield from itertools.islice(
            itertools.cycle(lines), math.ceil(len(lines) * wanted / volumes[language])
        )


def _capitalized_words(lines: Sequence[str]) -> list[str]:
    """Words that mostly have a capital inside a sentence too, such as names and English "I"."""
    inner = collections.Counter(word for line in lines for word in _INNER_WORD.findall(line))
    opening = collections.Counter(map(first_word, lines))
    words = [word for word in inner if word.istitle() and inner[word] > inner[word.lower()]]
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
    """[vocabulary]: tokens with a capital, a digit or a symbol. Bytes count: they spell unseen scripts."""
    return torch.tensor([bool(_NAME_CHARACTER.search(token)) for token in token_strings(tokenizer)])


def foreign_tokens(counts: Tensor) -> Tensor:
    """[languages, vocabulary]: the tokens that are far commoner in another language, given their `counts`."""
    shares = counts / counts.sum(1, keepdim=True)
    return shares.amax(0) > FOREIGN_RATIO * shares


def encode_lines(tokenizer: Any, lines: Sequence[str], language: str) -> list[list[int]]:
    """Ids without special tokens for normalised lines, from our tokenizer or another family's."""
    if isinstance(tokenizer, RunmtTokenizer):
        return tokenizer.encode_lines(lines, language)
    if not lines:
        return []
    # Only Marian's has a `target_lang`, and it splits that language by a model of its own.
    target = getattr(tokenizer, "target_lang", None)
    side = "text_target" if target and same_languages(language, [canonical_language(target)]) else "text"
    return tokenizer(
        **{side: list(lines)}, add_special_tokens=False, split_special_tokens=True, verbose=False
    ).input_ids
