"""What happens to text before BPE, and how it is undone.

By default, `normalize` is the only step that loses anything. `mark` adds control characters, which
`normalize` has just cleared from the text, and `unmark` reverses it exactly. Stored models depend
on every rule here.
"""

import functools
import importlib
import itertools
import unicodedata
from collections.abc import Container
from typing import Any

import regex

JOIN = "\x01"  # The space after this is not in the text: words after ¿ or ' keep their usual token.
AS_IS = "\x02"  # This line starts in lower case.
BREAK = "\x03"  # BPE may not merge across this. It never reaches a token.
CAPITALS, TITLE = "\x04", "\x05"  # This line is all in capitals; each of its words starts with one.
# A slot stands for a word or a number that is to be copied whole. A model learns them in training.
WORD_SLOTS, NUMBER_SLOTS = "".join(map(chr, range(0x0E, 0x18))), "\x06\x07\x08\x18\x19\x1a\x1b"
SLOTS = WORD_SLOTS + NUMBER_SLOTS
VERBATIM = (
    "\x7f"  # Text between two of these keeps its case. `generate` writes them round what a slot stood for.
)

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# Unicode counts the ordinary letters of Cherokee as capitals, though they mark neither a name nor a shout.
CAPITAL, CASELESS = r"[^\P{Lu}\p{Cherokee}]", r"[\p{Lo}\p{Cherokee}]"
_UNSPACED = regex.compile(f"[{UNSPACED_SCRIPTS}]")
_CONTROL = regex.compile(r"\p{Cc}")
_SURROGATE = regex.compile(r"\p{Cs}")
_ACCENT = regex.compile("[\u0300-\u036f]")
_HAN_RUN = regex.compile(r"\p{Han}+")
_TOUCHING_A_WORD = regex.compile(rf"[\p{{P}}\p{{S}}](?=[^\P{{L}}{UNSPACED_SCRIPTS}]|[{WORD_SLOTS}])")
_FIRST_WORD = regex.compile(rf"[^\p{{L}}\p{{N}}{SLOTS}]*+(\p{{L}}[\p{{L}}\p{{M}}]*)")
_LETTERS, _AFTER_SPACE = regex.compile(r"\p{L}[\p{L}\p{M}]*"), regex.compile(r"(?<!\S)\p{L}[\p{L}\p{M}]*")
_NO_CAPITAL = regex.compile(rf"(?<!\S)\p{{Ll}}|{CASELESS}")
_SLOT = regex.compile(f"[{SLOTS}\ufffc]")
_NEEDS_SPACE = regex.compile(rf"(?:[^\W{UNSPACED_SCRIPTS}]|[.,;:!?%}}\p{{So}}])\Z", regex.REVERSE)
_CONTROL_BUT_SLOTS = regex.compile(rf"[^\P{{Cc}}{SLOTS}]")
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


def in_title_case(text: str) -> str:
    """`text` with a capital at the start of each word. Its other letters stay as they are."""
    return _AFTER_SPACE.sub(lambda word: word[0][0].title() + word[0][1:], text)


def with_case_mark(text: str, capitalized: Container[str]) -> tuple[str, str]:
    """`CAPITALS` or `TITLE` and the line in sentence case, where that loses nothing. Or else no mark."""
    if _NO_CAPITAL.search(text) or text.count(" ") < (1 if text.isupper() else 2):
        return "", text

    def usual(word: Any) -> str:
        return word[0].capitalize() if word[0].capitalize() in capitalized else word[0].lower()

    if text.isupper():
        plain = _recase(_LETTERS.sub(usual, text), upper=True)
        return (CAPITALS, plain) if plain.upper() == text != plain else ("", text)
    plain = _recase(_AFTER_SPACE.sub(lambda word: usual(word) if word[0].istitle() else word[0], text), True)
    return (TITLE, plain) if in_title_case(plain) == text != plain else ("", text)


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


def unmark(text: str, keep_slots: bool = False) -> str:
    """Undo `mark` and `with_case_mark`: restore the spacing and the capitals."""
    if (pieces := text.split(VERBATIM))[2:] and not keep_slots:
        return _with_verbatim(pieces)
    sign = text[:1]
    text = text.replace(JOIN + " ", "").replace(JOIN, "").replace(AS_IS, "").replace(BREAK, "")
    # A model can spell any byte, and its output must still be one line.
    text = " ".join((_CONTROL_BUT_SLOTS if keep_slots else _CONTROL).sub(" ", text).split())
    if sign in (CAPITALS, TITLE):
        text = text.upper() if sign == CAPITALS else in_title_case(text)
    return text if sign == AS_IS else _recase(text, upper=True)


def _with_verbatim(pieces: list[str]) -> str:
    """Unmark text of which every second piece must stay as it is, and keep those apart from its words."""
    kept, rest = pieces[1::2], [_SLOT.sub("", piece) for piece in pieces[::2]]
    # A tag leaves the opening capital to the word after it, and any other part takes that word's place.
    places = ["\ufffc" if part.startswith("<") else WORD_SLOTS[0] for part in kept]
    text = "".join(itertools.chain(*itertools.zip_longest(rest, places, fillvalue="")))
    first, *between = _SLOT.split(unmark(text, keep_slots=True))
    for part, after in zip(kept, between, strict=False):
        opens, closes = regex.fullmatch(r"<[^/].*[^/]>|<\w>", part), part.startswith("</")
        first = first.rstrip() if closes else first + " " * bool(_NEEDS_SPACE.search(first))
        spaced = not opens and not part[-1:].isdigit() and after[:1].isalpha() and not is_unspaced(after)
        first += part + " " * spaced + (after.lstrip() if opens else after)
    return first
