"""Learns the habits of the training text. Like the vocabulary, they hold no word that only one line has."""

import collections
import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

import regex
from rapidfuzz import fuzz, process

from hf_runmt.model.normalization import without_diacritics
from hf_runmt.model.protected import NUMBER
from hf_runmt.text.habits import Pairing, Writing, scripts_in
from hf_runmt.text.numbers import DIGITS, digit_runs
from hf_runmt.text.sentences import split_sentences
from hf_runmt.text.words import APOSTROPHE, WORD, names_in

# The most characters read in all, pairs read of a direction, and words kept of a language: judgements.
CHARACTERS, PAIRS, WORDS = 6_000_000, 20_000, 30_000
FEW_LANGUAGES = 12  # A corpus in more is observed only to and from its first language.
FAMILIAR = 4  # lines, from which a model has learned enough of a name to be trusted with it. A rule of thumb.
ALIKE = 60  # the least similarity, from 0 to 100, of a name and its respelling. A rule of thumb.

# The least share of a name's uses that are copies, and of rare names that come through, for us to copy them.
# They are rules of thumb.
COPIED, CARRIED = 0.25, 0.4

Aligned = Mapping[str, Sequence[str]]
Encode = Callable[[Sequence[str], str], list[list[int]]]
_INNER_WORD = regex.compile(rf"(?<=[\p{{L}}\p{{M}}\d,] |\p{{Ll}}['’-]){WORD.pattern}")
_NUMBER = regex.compile(NUMBER)


def observe(corpora: Sequence[Aligned], encode: Encode) -> dict[str, Writing | Pairing]:
    """The habits of each language and direction, from shuffled, normalised samples of each corpus."""
    found: dict[str, Writing | Pairing] = {}
    languages, writing = dict.fromkeys(itertools.chain(*corpora)), {}
    for language in languages:
        lines = _interleaved(corpus[language] for corpus in corpora if language in corpus)
        room = CHARACTERS / len(languages) / statistics.fmean(map(len, lines[:1000]))
        found[language] = writing[language] = _writing(lines[: int(room) + 1])
    directions = {
        pair: None
        for corpus in corpora
        for pair in itertools.permutations(corpus, 2)
        if len(corpus) <= FEW_LANGUAGES or next(iter(corpus)) in pair
    }
    for source, target in directions:
        sides = (zip(c[source], c[target], strict=True) for c in corpora if source in c and target in c)
        pairs = _interleaved(sides)[: max(1000, 2 * PAIRS // len(directions))]
        texts = map(list, zip(*pairs[:1000], strict=True))
        sizes = [sum(map(len, ids)) for ids in map(encode, texts, (source, target))]
        found[f"{source} {target}"] = _pairing(pairs, source, writing[source], sizes[1] / max(1, sizes[0]))
    return found


def _interleaved(samples: Iterable[Iterable]) -> list:
    """The different items of several samples, taken from each in turn."""
    return list(dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*samples)))))


def _commonest(found: Iterable[str], default: str = "", share: float = 0.0, least: int = 1) -> str:
    """The commonest of `found`, if it has that `share` of them and occurs at `least` so often."""
    counts = collections.Counter(found)
    return next(
        (key for key, count in counts.most_common(1) if count >= max(least, share * counts.total())), default
    )


def _writing(lines: Sequence[str]) -> Writing:
    text, endings = "\n".join(lines), [line[-1] for line in lines]
    inner = collections.Counter(_INNER_WORD.findall(text))
    spread = collections.Counter(word for line in lines for word in set(WORD.findall(line.lower())))
    usual = {word.lower(): word for word in sorted(inner, key=lambda word: (inner[word], word.islower()))}
    words = [usual.get(word, word) for word in sorted(spread, key=lambda word: (-spread[word], word))[:WORDS]]
    words = [word for word in words if spread[word.lower()] >= (2 if word == word.lower() else FAMILIAR)]
    stops = regex.findall(r"(?![?!？！؟])[\p{Sentence_Terminal}។།]", "".join(endings))
    finished = len(stops) + sum(map("?!？！؟".__contains__, endings)) > len(lines) / 2
    decimal = _commonest(regex.findall(r"(?<![\d.,٫])\d+([.,٫])\d\d?(?![.,]?\d)", text), share=0.75, least=3)
    groups = regex.findall(rf"(?<!\d)\d{{1,3}}((?![{decimal}x])[., ٬])\d{{3}}(?!\d)", text)
    return Writing(
        lines=len(lines),
        words=" ".join(sorted(words)),
        scripts=scripts_in(text),
        starts_upper=sum(line[0].isupper() for line in lines) > len(lines) / 2,
        capital_nouns=sum(count for word, count in inner.items() if word.istitle()) > inner.total() / 4,
        stop=_commonest(stops) if finished else "",
        question=_commonest(filter("?？؟".__contains__, endings), "?"),
        comma=_commonest(regex.findall("[,，、،፣]", text), ","),
        apostrophe=_commonest(APOSTROPHE.findall(text), "'"),
        question_words=" ".join(_question_words(lines)),
        zero=_commonest((chr(ord(run[0]) - int(run[0])) for run in DIGITS.findall(text)), share=0.6, least=3),
        decimal=decimal,
        group=_commonest(groups, " "),
    )


def _question_words(lines: Sequence[str]) -> list[str]:
    """The first words, or first two, of which most lines are questions."""
    uses, asking = collections.Counter[str](), collections.Counter[str]()
    for line in lines:
        words = WORD.findall(line[:40].lower())
        for start in {"+".join(words[:1]), "+".join(words[:2])} - {""}:
            uses[start] += 1
            asking[start] += line[-1] in "?？؟"
    return sorted(start for start in uses if asking[start] >= max(2, 0.6 * uses[start]))


def _folded(word: str) -> str:
    return without_diacritics(word.lower())


def _pairing(pairs: Sequence[tuple[str, str]], language: str, writing: Writing, ratio: float) -> Pairing:
    fates = collections.defaultdict(list)  # what each name became in each pair, or "" if nothing is like it
    for source, target in pairs:
        if names := sorted(names_in(source)):
            words = WORD.findall(target)
            for name in names:
                like = name not in words and process.extractOne(
                    name, words, scorer=fuzz.ratio, processor=_folded, score_cutoff=ALIKE
                )
                fates[name].append(name if like is False else like[0] if like else "")
    rare = [(name, became[0]) for name, became in fates.items() if len(became) == 1]
    rare_names = [bool(became) for name, became in rare if not writing.is_ordinary(name)]
    rare_words = [became == name for name, became in rare if writing.is_ordinary(name)]
    spellings = {
        name: name if became.count(name) >= COPIED * len(became) else _commonest(became, share=0.5, least=2)
        for name, became in sorted(fates.items())
        if len(became) > 1
    }
    several = [len(split_sentences(source, language)) > 1 for source, _ in pairs[:1000]]
    return Pairing(
        lines=len(pairs),
        copies_names=statistics.fmean(rare_names) >= CARRIED
        if len(rare_names) >= 20
        else not writing.capital_nouns,
        copies_words=len(rare_words) >= 20 and statistics.fmean(rare_words) >= COPIED,
        names={name: new if new[:1].isupper() else "" for name, new in spellings.items()},
        number_words=_number_words(pairs),
        length_ratio=round(ratio, 3),
        paragraphs=statistics.fmean(several) > 1 / 3,
    )


def _number_words(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The word that stands for each number up to ten in most of its pairs, and seldom for others."""
    uses, beside = collections.defaultdict(list), collections.Counter[str]()
    for source, target in pairs:
        if numbers := set(_NUMBER.findall(source)):
            words, kept = set(WORD.findall(target.lower())), digit_runs(target)
            beside.update(words)
            # A larger number may take several words, of which one alone would be another value.
            for number in (n for n in numbers if len(n) < 3 and n.isdecimal() and int(n) <= 10):
                uses[str(int(number))].append(set() if digit_runs(number)[0] in kept else words)
    found: dict[str, str] = {}
    for number, rows in sorted(uses.items()):
        counts = collections.Counter(itertools.chain(*rows))
        common = sorted(
            word for word in counts if counts[word] >= max(3, 0.7 * len(rows), 0.5 * beside[word])
        )
        found |= {number: common[0]} if len(common) == 1 else {}
    return found
