"""Splits text into sentences, in any language. sentencex finds the ends, and a few rules mend its choices."""

import itertools

import regex
import sentencex

from hf_runmt.model.normalization import CAPITAL

_MAY_END = regex.compile(r"[\p{Sentence_Terminal};:។៕།][^\w\ufffc]{0,9}+[\w\ufffc]")
# sentencex would keep a quotation or a bracket whole, however many sentences it has, so it is shown none.
_BLANKED = str.maketrans(dict.fromkeys("\"“”„«»‹›‘’'()[]「」『』（）", " "))
# It lacks the full stops of Khmer and Tibetan, and takes words such as "me" and "no" for abbreviations.
_MISSED = regex.compile(r"[។៕།][ ។៕།]*+|(?<=(?:^| )(?=[a-z]*[aeiou])[a-z]{2,9})\. +(?=[¿¡]?\p{Lu})")
# Initials, titles, a full stop with no space after it, and a list's Roman numeral.
_NO_END = regex.compile(
    rf"(?<=(?:^|\W)(?:(?!I){CAPITAL}|[B-Z][b-df-hj-np-tv-xz]{{1,2}}|Mme|Mlle|Sra|Dra|Prof)\. +)"
    r"|(?<=\.)\w|(?<=^\W*[ivx]{1,4}\. )"
)
_OPENING = regex.compile(r"(?:[\p{Ps}«]\s*|(?<=\s)[\"']|(?<=[\s。！？])[“‘])+\Z", regex.REVERSE)


def split_sentences(text: str, language: str) -> list[str]:
    """The sentences of `text`, each with the space after it, so that they join to make it again."""
    if not _MAY_END.search(text):
        return [text]
    blanked = text.translate(_BLANKED)
    found = sentencex.get_sentence_boundaries(language.partition("-")[0], blanked)
    ends = {each["end_index"] for each in found} | {each.end() for each in _MISSED.finditer(blanked)}
    cuts = {0, len(text)}
    for end in ends:
        if end < len(text) and not _NO_END.match(text, end):
            opening = _OPENING.search(text, max(0, end - 9), end)
            cuts.add(opening.start() if opening else end)
    return [text[start:end] for start, end in itertools.pairwise(sorted(cuts))]
