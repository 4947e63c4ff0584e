"""Reads a line as sentences in the model's style, and writes their drafts as one line in the original's."""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import regex

from hf_runmt.data.codec import Codec
from hf_runmt.model.normalization import CAPITAL, normalize
from hf_runmt.text.sentences import split_sentences
from hf_runmt.text.words import APOSTROPHE
from hf_runmt.translator.drafting import Task
from hf_runmt.translator.glossary import Terms
from hf_runmt.translator.markup import OBJECT, Mark, brackets, take_apart, without_brackets, without_quotes
from hf_runmt.translator.mending import Draft
from hf_runmt.translator.parts import FIRST_SIGN, SIGN, Protector, part_at
from hf_runmt.translator.placing import Placer, enclosed
from hf_runmt.translator.style import Case, Ends, as_sentence, in_case, in_usual_case

_CHUNK = regex.compile(r".{1,2000}(?: |\Z)|.{2000}")  # It bounds the work on one sentence.
_BULLET = regex.compile(
    r"(?:[^\w\ufffc(\[¿¡\p{Sc}]++(?:(?<=\s)|(?!\d))|\[[ xX]\] "
    r"|\(?(?:\d{1,3}(?:\.\d{1,3})*|[a-z]|[ivx]{2,4})[.)] (?=\S))++"
)
_SHOUTED = regex.compile(rf"(?<![\w-]){CAPITAL}{{2,}}(?:['’]{CAPITAL}+)?(?![\w-])")
_LETTER, _CLOSED = regex.compile(r"\p{L}"), regex.compile(r"[。！？][\p{Pe}\p{Pf}]*\Z", regex.REVERSE)


@dataclass(frozen=True)
class Translation:
    """One translation of a line.

    Attributes:
        score, tokens: The log-probability of what the model wrote, and how many predictions that is.
        flags: Short reasons to look at it, such as `too short`.
    """

    text: str
    score: float
    tokens: int
    flags: tuple[str, ...] = ()


@dataclass
class Sentence:
    """A sentence's task, and what must be done to its translation.

    Attributes:
        text, objects: As it was found, without its marks.
        shouted: The stretches of `text` that are in capitals, where the rest is not.
        apart: Whether a space may come before it.
    """

    text: str
    task: Task
    objects: Sequence[str] = ()
    marks: Sequence[Mark] = ()
    case: Case = ""
    ends: Ends = field(default_factory=Ends)
    shouted: Sequence[tuple[int, int]] = ()
    brackets: Sequence[Mark] = ()
    apart: bool = True

    def stretches(self) -> dict[tuple[int, int], str]:
        """The text of each stretch whose translation has to be found within the whole."""
        spans = [
            span for marks in (self.marks, self.brackets) if marks for span in enclosed(self.text, marks)
        ]
        return {
            (a, b): _filled(without_brackets(self.text[a:b]), self.objects[self.text.count(OBJECT, 0, a) :])
            for a, b in [*spans, *self.shouted]
        }


@dataclass
class Line:
    """The `sentences` of a line, and the white space round them. With none, `before` is the whole line."""

    before: str = ""
    sentences: list[Sentence] = field(default_factory=list)
    after: str = ""


def _filled(text: str, objects: Sequence[str]) -> str:
    waiting = iter(objects)
    return regex.sub(OBJECT, lambda _: next(waiting), text) if objects else text


class Editor:
    """Takes lines apart for one direction, and puts them together. Unless `guarded`, it only splits them."""

    def __init__(self, codec: Codec, source: str, target: str, terms: Terms, guarded: bool) -> None:
        self._language, self._guarded, habits = source, guarded, codec.habits
        self._source, self._target, self._pairing = (
            habits.of(source),
            habits.of(target),
            habits.between(source, target),
        )
        self._protect = Protector(self._source, self._target, self._pairing, terms, codec.fluent)
        self._terms = terms.translations

    def read(self, line: str) -> Line:
        if not self._guarded:
            texts = self._split(normalize(line, self._language))
            return Line("", [Sentence(text, Task(text)) for text in filter(None, map(str.strip, texts))])
        line = " ".join(filter(None, line.splitlines()))  # Its translation must be one line too.
        text, objects, marks = take_apart(line.strip(), self._language)
        if not _LETTER.search(text):
            return Line(line if text or marks else "")
        text = APOSTROPHE.sub(self._source.apostrophe, text)
        breaks = sorted({0, len(text), *(min(mark.at, len(text)) for mark in marks if mark.breaks)})
        texts = [each for a, b in itertools.pairwise(breaks) for each in self._split(text[a:b])]
        sentences = list(self._sentences(texts, iter(objects), marks, set(breaks)))
        return Line(line[: len(line) - len(line.lstrip())], sentences, line[len(line.rstrip()) :])

    def _split(self, text: str) -> list[str]:
        texts = [text] if self._pairing.paragraphs else split_sentences(text, self._language)
        return texts if len(text) <= 2000 else [chunk for each in texts for chunk in _CHUNK.findall(each)]

    def _sentences(
        self, texts: list[str], objects: Iterator[str], marks: list[Mark], breaks: set[int]
    ) -> Iterator[Sentence]:
        starts, owner = [0, *itertools.accumulate(map(len, texts[:-1]))], 0
        owned: list[list[Mark]] = [[] for _ in texts]
        for mark in marks:
            owner = max(owner, bisect.bisect_right(starts, mark.at - (not mark.opens)) - 1)
            owned[owner].append(mark)
        for number, (text, start, own) in enumerate(zip(texts, starts, owned, strict=True)):
            indent = len(text) - len(text.lstrip())
            bullet = (
                found[0]
                if (found := _BULLET.match(text, indent)) and _LETTER.search(text, found.end())
                else ""
            )
            if bullet:
                before = next((n for n, mark in enumerate(own) if mark.at > start + indent), len(own))
                own.insert(before, Mark(bullet, 0, opens=True))
            body = text[indent + len(bullet) :].rstrip()
            for mark in own:
                mark.at = min(max(mark.at - start - indent - len(bullet), 0), len(body))
            sentence = self._sentence(body, list(itertools.islice(objects, body.count(OBJECT))), own)
            sentence.apart = bool(number) and (
                start not in breaks or bool(indent) or texts[number - 1].endswith(" ")
            )
            yield sentence

    def _sentence(self, text: str, objects: list[str], marks: list[Mark]) -> Sentence:
        usual, case = in_usual_case(text, self._source, self._terms)
        found = [] if case or usual != text else _SHOUTED.finditer(text)
        shouted = [word.span() for word in found if self._is_shouted(word[0])]
        for start, end in reversed(shouted):
            word = usual[start:end].lower()
            usual = usual[:start] + self._source.usual.get(word, word) + usual[end:]
        whole, ends = as_sentence(usual, self._source) if _LETTER.search(text) else (usual, Ends())
        ends = ends if usual == text else Ends(text[:1].islower(), ends.ending)
        task = Task(*self._protect(whole, iter(objects)))
        return Sentence(text, task, objects, marks, case, ends, shouted, brackets(text))

    def _is_shouted(self, word: str) -> bool:
        """Whether a word in capitals is a known word that is stressed, and not an acronym."""
        usual = self._source.usual.get(regex.split("['’]", word.lower())[0], word)
        return usual != usual.upper() and word not in self._pairing.names and word not in self._terms

    def add_versions(self, lines: Sequence[Line], versions: Sequence[str]) -> None:
        """Give each task its version in this language, where a line has as many sentences in both."""
        for line, version in zip(lines, map(self.read, versions), strict=True):
            aligned = len(version.sentences) == len(line.sentences)
            for number, sentence in enumerate(line.sentences):
                task = sentence.task
                task.others = [
                    *task.others,
                    _signed_like(task, version.sentences[number].task) if aligned else "",
                ]

    def write(
        self, line: Line, drafts: Sequence[Sequence[Draft]], hints: Mapping[str, str]
    ) -> list[Translation]:
        """The translations of a line. Its n-th best is made of the n-th best of each sentence."""
        if not line.sentences:
            return [Translation(line.before, 0.0, 0)]
        found = []
        for rank in range(max(map(len, drafts))):
            chosen, pieces = [each[min(rank, len(each) - 1)] for each in drafts], [line.before]
            for sentence, draft in zip(line.sentences, chosen, strict=True):
                text = (
                    self._finished(sentence, draft.text or sentence.task.text, hints)
                    if self._guarded
                    else draft.text
                )
                spaced = pieces[1:] and sentence.apart and not _CLOSED.search(pieces[-1])
                pieces += [" " * bool(spaced and text) + text] * bool(text)
            flags = tuple(dict.fromkeys(fault for draft in chosen for fault in draft.faults))
            score, tokens = sum(draft.score for draft in chosen), sum(draft.tokens for draft in chosen)
            found.append(Translation("".join(pieces) + line.after, score, tokens, flags))
        return found

    def _finished(self, sentence: Sentence, text: str, hints: Mapping[str, str]) -> str:
        parts = sentence.task.parts
        if sentence.marks:  # The source's quotation marks take the place of the model's.
            text = without_quotes(text)
        text = in_case(sentence.ends.given_to(text, self._source, self._target), sentence.case)
        opening = (
            found[0] if parts and (found := SIGN.match(text)) and not sentence.text[:1].islower() else ""
        )
        known = {span: f"{original} {hints[original]}" for span, original in sentence.stretches().items()}
        for span in sentence.shouted:
            text = Placer(sentence.text, text, parts, known).shouted(*span)
        if sentence.brackets and [mark.opens for mark in brackets(text)] != [
            mark.opens for mark in sentence.brackets
        ]:
            text = Placer(sentence.text, without_brackets(text), parts, known).marked(sentence.brackets)
        if sentence.marks:
            text = Placer(sentence.text, text, parts, known).marked(sentence.marks)

        def written(sign: regex.Match[str]) -> str:
            part = part_at(sign[0], parts)
            if part.kind not in ("name", "term"):
                return part.target
            return in_case(
                part.target[0].title() + part.target[1:] if sign[0] == opening else part.target, sentence.case
            )

        return SIGN.sub(written, text) if parts else text


def _signed_like(task: Task, other: Task) -> str:
    """The text of `other`, with the signs of `task`. It is blank if it lacks a part that has a stand-in."""
    text = (
        SIGN.sub(lambda sign: part_at(sign[0], other.parts).source, other.text) if other.parts else other.text
    )
    for number, part in sorted(enumerate(task.parts), key=lambda item: -len(item[1].source)):
        if part.source in text:
            text = text.replace(part.source, chr(FIRST_SIGN + number), 1)
        elif not part.familiar:
            return ""
    return text
