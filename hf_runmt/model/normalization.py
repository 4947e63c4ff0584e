"""What happens to text before BPE, and how it is undone.

By default, `normalize` is the only step that loses anything. `mark` adds three control characters, which
`normalize` has just cleared from the text, and `unmark` reverses it exactly. Stored models depend
on every rule here.
"""

import functools
import importlib
import unicodedata
from collections.abc import Container
from typing import Any

import regex

JOIN = "\x01"  # The space after this is not in the text: words after ¿ or ' keep their usual token.
AS_IS = "\x02"  # This line starts in lower case.
BREAK = "\x03"  # BPE may not merge across this. It never reaches a token.

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_CONTROL = regex.compile(r"\p{Cc}")
_SURROGATE = regex.compile(r"\p{Cs}")
_ACCENT = regex.compile("[\u0300-\u036f]")
_HAN_RUN = regex.compile(r"\p{Han}+")
_TOUCHING_A_WORD = regex.compile(rf"[\p{{P}}\p{{S}}](?=[^\P{{L}}{UNSPACED_SCRIPTS}])")
_FIRST_WORD = regex.compile(r"[^\p{L}\p{N}]*+(\p{L}[\p{L}\p{M}]*)")
_LETTER_VARIANTS = {"ro": str.maketrans("şţŞŢ", "șțȘȚ"), "fa": str.maketrans("يك", "یک")}


# importlib hides these from Transformers' import check, so only a model that uses them needs them installed.
@functools.cache
def _simplifier() -> Any:
    return importlib.import_module("opencc").OpenCC("t2s")


@functools.cache
def _segmenter() -> Any:
    segmenter = importlib.import_module("jieba").Tokenizer()
    # Left to itself, jieba unmarshals a cache from the shared temporary folder.
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


@functools.cache
def _moses(language: str) -> tuple[Any, Any]:
    module = importlib.import_module("sacremoses")
    return module.MosesPunctNormalizer(language), module.MosesTokenizer(language)


def normalize(text: str, language: str) -> str:
    """One line in NFC with single spaces, and with the language's letter variants unified."""
    if not text.isprintable():
        text = _SURROGATE.sub("\ufffd", _CONTROL.sub(" ", text.replace("\ufeff", "")))
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    if language == "zh":
        return _simplifier().convert(text)
    variants = _LETTER_VARIANTS.get(language.partition("-")[0])
    return text.translate(variants) if variants else text


def without_diacritics(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))


def paper_words(text: str, language: str) -> list[str]:
    """The words that the papers train on and score: jieba's for Chinese, and otherwise those of Moses."""
    base = language.partition("-")[0]
    if base == "zh":
        return [word for word in _segmenter().cut(text) if word.strip()]
    return _moses(base)[1].tokenize(_moses(base)[0].normalize(text), escape=False)


def _broken_into_paper_words(text: str, language: str) -> str:
    """Put a `BREAK` between `paper_words` that touch. Spaces stay, so output needs no detokenising."""
    words = paper_words(text, language)
    base, parts, at = language.partition("-")[0], [], 0
    text = text if base == "zh" else _moses(base)[0].normalize(text)
    for word in words:
        start = max(at, text.find(word, at))
        parts.append((" " if start > at else BREAK) + word)
        at = start + len(word)
    return "".join(parts)[1:]


def is_unspaced(text: str) -> bool:
    """Whether `text` starts in a script that puts no spaces between words."""
    return _UNSPACED.match(text) is not None


def first_word(text: str) -> str:
    match = _FIRST_WORD.match(text)
    return match[1] if match else ""


def _recase(text: str, upper: bool) -> str:
    match = _FIRST_WORD.match(text)
    if not match:
        return text
    at = match.start(1)
    return text[:at] + (text[at].upper() if upper else text[at].lower()) + text[at + 1 :]


def mark(
    text: str, language: str, capitalized: Container[str] = (), moses: bool = False, plain: bool = False
) -> str:
    """Rewrite normalised text so that a word gets the same tokens wherever it stands.

    The capital that opens a line is implied, unless the word is one of `capitalized`. `moses` and
    `plain` are the papers' lossy steps: Moses' punctuation and words, and no diacritics.
    """
    text = without_diacritics(text) if plain else text
    text = _broken_into_paper_words(text, language) if moses else text
    if not text:
        return text
    prefix = "" if _recase(text, upper=True) == text else AS_IS
    word = first_word(text)
    if not prefix and word not in capitalized and word[1:] == word[1:].lower():
        lowered = _recase(text, upper=False)
        text = lowered if _recase(lowered, upper=True) == text else text
    prefix += "" if is_unspaced(text) else " "
    if moses:
        return prefix + text
    text = _TOUCHING_A_WORD.sub(rf"\g<0>{JOIN} ", text)
    if language.partition("-")[0] == "zh":
        text = _HAN_RUN.sub(lambda run: BREAK + BREAK.join(_segmenter().cut(run[0])) + BREAK, text)
    return prefix + text


def unmark(text: str) -> str:
    """Undo `mark`: restore the spacing and the opening capital."""
    as_is = text.startswith(AS_IS)
    text = text.replace(JOIN + " ", "").replace(JOIN, "").replace(AS_IS, "").replace(BREAK, "")
    # A model can spell any byte, and its output must still be one line.
    text = " ".join(_CONTROL.sub(" ", text).split())
    return text if as_is else _recase(text, upper=True)
