"""Has sentences translated until each is sound: by searching again, and then in halves."""

import dataclasses
import functools
import itertools
import math
import unicodedata
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from hf_runmt.answerers import Answerer
from hf_runmt.data.batches import Request, Search, Sentences
from hf_runmt.model.normalization import UNSPACED_SCRIPTS, is_unspaced
from hf_runmt.text.sentences import split_sentences
from hf_runmt.translator.mending import LOOP, SHORT, Draft, Shown, without_loops
from hf_runmt.translator.parts import SIGN, Part
from hf_runmt.translator.style import Ends, as_sentence

# These four are rules of thumb.
SHORTEST = 0.5  # the share of its expected tokens under which a draft is too short
FEWEST_HALVED = 8  # tokens. A shorter sentence is never cut.
MOST_HALVINGS = 2  # of a sentence whose drafts are faulty
WIDE = 4  # beams, at least, in a second search
_GAP = regex.compile(rf" (?=[^ ]*\w)|(?<=.)(?=[{UNSPACED_SCRIPTS}])(?!\p{{M}})")
_CUTS = [regex.compile(r"[;:] |[；：؛]"), regex.compile(r"[,،፣] |[，、]| (?=[(–—])"), regex.compile(" ")]
_LETTER = regex.compile(r"\p{L}")


@dataclass
class Task:
    """A sentence with signs for its `parts`. `others` are its versions in other languages, or blank."""

    text: str
    parts: list[Part] = field(default_factory=list)
    others: Sequence[str] = ()
    question: "Question | None" = None  # its first attempt, once that is encoded


class Question(NamedTuple):
    """One attempt at a task. `ids` has each language's, or none."""

    shown: Shown
    ids: list[list[int]]
    search: Search


class Drafter:
    """Translates tasks from `languages` into `target`. Unless `guarded`, it takes what the model writes."""

    def __init__(
        self, answerer: Answerer, languages: Sequence[str], target: str, search: Search, guarded: bool
    ) -> None:
        self._answerer, self._languages, self._into, self._search = answerer, languages, target, search
        self._codec, self._guarded = (codec := answerer.codec), guarded
        self._source, self._target = codec.habits.of(languages[0]), codec.habits.of(target)
        self._pairing = codec.habits.between(languages[0], target)
        learned = max(codec.trained_length, FEWEST_HALVED) if guarded and codec.trained_length else math.inf
        self._longest = min(codec.positions - 1, learned)

    def __call__(self, tasks: Sequence[Task], halvings: int = MOST_HALVINGS) -> list[list[Draft]]:
        """The drafts of each task, best first."""
        found = [[Draft(task.text)] for task in tasks]  # One with no words stays as it is.
        worded = [at for at, task in enumerate(tasks) if _LETTER.search(task.text) or _may_be_word(task)]
        new = [tasks[at] for at in worded if tasks[at].question is None]
        for task, question in zip(new, self._questions(new, again=False), strict=True):
            task.question = question
        first = {at: asked for at in worded if (asked := tasks[at].question)}
        if long := {at for at in first if self._over(self._longest, tasks[at].text, first[at])}:
            return self._in_halves(tasks, long, halvings)
        for at, drafts in zip(first, self._ask(list(first.values())), strict=True):
            found[at] = drafts

        faulty = [at for at in first if found[at][0].badness >= 1]
        again = dict(zip(faulty, self._questions([tasks[at] for at in faulty], again=True), strict=True))
        again = {at: new for at, new in again.items() if new[1:] != first[at][1:]}
        for at, drafts in zip(again, self._ask(list(again.values())), strict=True):
            found[at] = min(found[at], drafts, key=_badness)
        failed = [at for at in faulty if halvings and {LOOP, SHORT} & {*found[at][0].faults}]
        failed = [at for at in failed if self._over(FEWEST_HALVED, tasks[at].text, first[at])]
        retried = [tasks[at] for at in failed]
        halved = self._in_halves(retried, range(len(retried)), halvings - 1) if retried else []
        for at, drafts in zip(failed, halved, strict=True):
            found[at] = min(found[at], drafts, key=_badness)
        return found

    def _over(self, tokens: float, text: str, question: Question) -> bool:
        """Whether a sentence has over `tokens`, and can be cut. One word is cut only if it does not fit."""
        size = len(question.ids[0])
        return size > tokens and len(text) > 4 and (size >= self._codec.positions or bool(_GAP.search(text)))

    @functools.cached_property
    def _stand_ins(self) -> tuple[Sequence[str], Sequence[str]]:
        """Those for words and for numbers. A weak model without slots gets names that it is seen to copy."""
        codec, (words, numbers) = self._codec, self._codec.stand_ins(self._languages[0], self._into)
        if codec.has_slots or codec.fluent:
            return words, numbers
        probe = Drafter(self._answerer, self._languages[:1], self._into, Search(), guarded=False)
        drafts = probe([Task(word + self._source.stop) for word in words])
        copied = [word for word, (draft,) in zip(words, drafts, strict=True) if word in draft.text] or words
        return copied, copied

    def _questions(self, tasks: Sequence[Task], again: bool) -> list[Question]:
        """A model without slots is first shown the numbers themselves."""
        needed = any(again or not part.familiar for task in tasks for part in task.parts)
        words, numbers = self._stand_ins if needed else ((), ())
        numbers = numbers if again or self._codec.has_slots else ()
        shown = [Shown.of(task.text, task.parts, words, numbers, again) for task in tasks]
        sides = []
        for side, language in enumerate(self._languages):
            texts = [[task.text, *task.others, *[""] * side][side] for task in tasks]
            sides.append(self._codec.encode_normalized(list(map(Shown.seen, shown, texts)), language))
        # Where a fault is likely, every beam's output is asked for.
        search, fits = self._search, self._codec.positions - 1
        beams = max(search.num_beams, WIDE * again)
        wide = search if search.sample else dataclasses.replace(search, num_beams=beams, n_best=beams)
        return [
            Question(
                each,
                [ids, *(other * (len(other) <= fits) for other in others)],
                wide if again or each.stand_ins else search,
            )
            for each, ids, *others in zip(shown, *sides, strict=True)
        ]

    def _ask(self, questions: Sequence[Question]) -> list[list[Draft]]:
        groups: dict[
            tuple[Search, tuple[int, ...]], list[int]
        ] = {}  # question numbers, by search and sources
        for at, (_, ids, asked) in enumerate(questions):
            groups.setdefault((asked, (0, *(side for side in range(1, len(ids)) if ids[side]))), []).append(
                at
            )
        search, codec, requests = self._search, self._codec, []
        for (asked, sides), numbers in groups.items():
            rows = ([questions[at].ids[side][: codec.positions - 1] for at in numbers] for side in sides)
            sources = [
                Sentences.of(each, self._languages[side], codec.vocabulary)
                for side, each in zip(sides, rows, strict=True)
            ]
            requests.append(Request(sources, self._into, asked))
        found: list[list[Draft]] = [[] for _ in questions]
        for numbers, reply in zip(groups.values(), self._answerer(requests) if requests else (), strict=True):
            facts = (each.tolist() for each in (reply.rows, reply.scores, reply.lengths))
            for text, row, score, size in zip(codec.decode_text(reply, self._guarded), *facts, strict=True):
                drafts = found[numbers[row]]
                enough = sum(not draft.faults for draft in drafts) >= search.n_best
                if not enough and (score > -math.inf or not drafts):
                    drafts.append(self._judged(Draft(text, score, size + 1), questions[numbers[row]]))
        return [sorted(drafts, key=lambda draft: draft.badness)[: search.n_best] for drafts in found]

    def _judged(self, draft: Draft, question: Question) -> Draft:
        if not self._guarded:
            return draft
        # A pretrained vocabulary may spend twice the tokens on one language as on another.
        ratio = 0.5 if self._codec.fluent and not self._pairing.lines else self._pairing.length_ratio
        expected, text = ratio * len(question.ids[0]), question.shown.text
        if draft.tokens < SHORTEST * expected or not (_LETTER.search(draft.text) or question.shown.stand_ins):
            draft.faults = [SHORT]
        # A number may come from words: from those of a fluent model, or from numerals such as 三十.
        free = self._codec.fluent and not SIGN.search(text)
        free = free or (not text.isascii() and any(unicodedata.numeric(letter, -1) >= 0 for letter in text))
        return question.shown.mended(draft, self._target, free)

    def _in_halves(self, tasks: Sequence[Task], chosen: Container[int], halvings: int) -> list[list[Draft]]:
        """Draft all `tasks` together, and those `chosen` as two sentences each, which are then joined."""
        pieces = [self._halves(task) if at in chosen else [(task, Ends())] for at, task in enumerate(tasks)]
        drafted, found = iter(self([piece for each in pieces for piece, _ in each], halvings)), []
        for task, each in zip(tasks, pieces, strict=True):
            drafts = [next(drafted) for _ in each]
            found.append(
                drafts[0]
                if len(each) == 1
                else [self._joined(task, each, two) for two in zip(*drafts, strict=False)]
            )
        return found

    def _halves(self, task: Task) -> list[tuple[Task, Ends]]:
        whole = (
            as_sentence(text, self._source) if self._guarded else (text, Ends())
            for text in self._cut(task.text)
        )
        return [(Task(text, task.parts), ends) for text, ends in whole]

    def _joined(self, task: Task, halves: Sequence[tuple[Task, Ends]], drafts: Sequence[Draft]) -> Draft:
        (a, b), styles = drafts, (ends for _, ends in halves)
        first, second = (next(styles).given_to(draft.text, self._source, self._target) for draft in drafts)
        text = (first + " " * (not is_unspaced(second)) + second).strip(" ")
        text = without_loops(text, task.text) if self._guarded else text
        return Draft(text, a.score + b.score, a.tokens + b.tokens, [*a.faults, *b.faults])

    def _cut(self, text: str) -> tuple[str, str]:
        """Cut `text` at a sentence's end, at the best break in its middle half, or else where it can be."""
        middle, sentences = len(text) // 2, split_sentences(text, self._languages[0])
        choices = [list(itertools.accumulate(map(len, sentences[:-1])))]
        for pattern in _CUTS:
            choices.append(
                [found.end() for found in pattern.finditer(text, middle // 2, middle + middle // 2)]
            )
        choices.append([found.end() for found in _GAP.finditer(text)])
        at = min(next(filter(None, choices), [middle]), key=lambda at: abs(at - middle))
        return text[:at].strip(), text[at:].strip()


def _badness(drafts: Sequence[Draft]) -> float:
    return drafts[0].badness


def _may_be_word(task: Task) -> bool:
    """Whether it has a number that the model may write as a word."""
    return any(part.familiar and part.kind == "number" for part in task.parts)
