"""Text in, text out."""

import copy
import dataclasses
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import regex
import torch

from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.loading import find_file, load_model
from hf_runmt.data.batches import Request, Search, Sentences
from hf_runmt.decoding import Engine, Responder, WordByWord
from hf_runmt.files import DIRECTIONS, read_json
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.model.normalization import is_unspaced

logger = logging.getLogger(__name__)

LINES_AT_ONCE = 4096
# After closing punctuation, but not after initials and short titles ("J.", "Mr.") or before lower case.
_SENTENCE_END = regex.compile(
    r"""(?<=[.!?…؟۔।][\p{Pe}\p{Pf}"']*)(?<!\b(?:\p{Lu}\p{Ll}?|Mrs|Mme|Sra|Prof)\.)\s++(?![\p{Ll}»])"""
    r"|(?<=[。！？][\p{Pe}\p{Pf}]*)(?![。！？\p{Pe}\p{Pf}])"
)

Piece = list[list[int]]  # the ids of one sentence in each source language that has it


@dataclasses.dataclass(frozen=True)
class Translation:
    text: str
    score: float  # log-probability of the whole text
    tokens: int  # how many predictions that is, `</s>` included


class Translator:
    """Translates lists of lines, directly, by agreement or through a pivot language.

    Args:
        use_vocabulary_mask: Overrides the model's saved setting.
        responder: Translates in place of the model, as a lexicon can.
        bf16: Multiply in bfloat16.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        use_vocabulary_mask: bool | None = None,
        responder: Responder | None = None,
        bf16: bool = False,
    ) -> None:
        self.backbone = backbone_for(model, tokenizer)
        self._respond = responder or Engine(self.backbone, use_vocabulary_mask, bf16)
        self._warned: set[tuple[str, str]] = set()

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        device: str | torch.device | None = None,
        use_vocabulary_mask: bool | None = None,
        bf16: bool = False,
    ) -> "Translator":
        """Load a run's folder or any saved checkpoint, on a GPU if there is one."""
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError):
            raise UserError(f"There is no device {str(device)!r} here. Try cpu.") from None

        def load(subfolder: str = "") -> Translator:
            model, tokenizer = load_model(name, subfolder)
            return cls(model.to(device), tokenizer, use_vocabulary_mask, bf16=bf16)

        if path := find_file(name, DIRECTIONS):
            return SeparateModels(
                {(entry["source"], entry["target"]): load(entry["folder"]) for entry in read_json(path)}
            )
        return load()

    def find(self, code: str) -> str:
        """The language that `code` means, under the name that training gave it."""
        found = self.backbone.find(code)
        trained = itertools.chain(*getattr(self.backbone.model.config, "directions", ()))
        return next((name for name in trained if self.backbone.find(name) == found), found)

    @property
    def languages(self) -> list[str]:
        return self.backbone.languages

    @property
    def directions(self) -> list[tuple[str, str]]:
        """The directions that the model was trained on or, where it does not say, all of them."""
        trained = getattr(self.backbone.model.config, "directions", None)
        pairs = trained or itertools.permutations(self.languages, 2)
        return [(source, target) for source, target in pairs if self.serves(source, target)]

    def model_for(self, source: str, target: str) -> "Translator":
        return self

    def without_mask(self) -> "Translator":
        other = copy.copy(self)
        if isinstance(self._respond, Engine):
            other._respond = Engine(self.backbone, False, self._respond.bf16)
        return other

    def serves(self, source: str, target: str) -> bool:
        """Whether it can attempt a direction, trained or not."""
        return self.backbone.serves(source, target)

    def __call__(self, lines: Sequence[str], source: str, target: str, **options: Any) -> list[str]:
        """One translation for each line. The options are those of `candidates`."""
        return [found[0].text for found in self.candidates(lines, source, target, **options)]

    def candidates(
        self,
        lines: Sequence[str],
        source: str,
        target: str,
        *,
        agree: Mapping[str, Sequence[str]] | None = None,
        via: str | None = None,
        **search: Any,
    ) -> list[list[Translation]]:
        """Up to `n_best` translations of each line, best first. A blank line gives one blank translation.

        Args:
            agree: The same lines in other languages, to translate together with them.
            via: Translate into this language first. Scores are then those of the second hop.
            search: Fields of `Search`, such as `num_beams`, `n_best` or `sample`, to override the saved ones.
        """
        given = [(source, lines), *(agree or {}).items()]
        if any(isinstance(side, str) for _, side in given):
            raise UserError("Give a list of lines, not one string: translate([text], ...).")
        sides = [(self.find(code), list(side)) for code, side in given]
        target, settings = self.find(target), self._search(search)
        for language, side in sides:
            if len(side) != len(sides[0][1]):
                raise UserError(
                    f"There are {len(sides[0][1])} lines to translate, but {len(side)} in {language}."
                )
        if via is not None:
            pivot = self(lines, source, via, agree=agree, **{**vars(settings), "n_best": 1})
            return self.candidates(pivot, via, target, **search)
        self._check_direction([language for language, _ in sides], target)
        found = []
        for start in range(0, len(sides[0][1]), LINES_AT_ONCE):
            part = [(language, side[start : start + LINES_AT_ONCE]) for language, side in sides]
            found += self._translate(part, target, settings)
        return found

    def _search(self, options: dict[str, Any]) -> Search:
        saved = self.backbone.default_search()
        options = {key: value for key, value in options.items() if value is not None}
        beams = 1 if options.get("sample") else max(saved.num_beams, options.get("n_best", 1))
        return dataclasses.replace(saved, **{"num_beams": beams, **options})

    def _check_direction(self, sources: Sequence[str], target: str) -> None:
        if not all(self.serves(source, target) for source in sources):
            raise UserError("This model translates only from {} to {}.".format(*self.directions[0]))
        if self.backbone.model.config.model_type != "runmt":  # It knows more than our training taught it.
            return
        trained = set(self.directions)
        for source in sources:
            if source != target and (source, target) not in trained | self._warned:
                self._warned.add((source, target))
                pivots = [via for via in self.languages if {(source, via), (via, target)} <= trained]
                advice = f" Try --via {pivots[0]}." if pivots else ""
                logger.warning("This model was not trained from %s to %s.%s", source, target, advice)

    def _translate(
        self, sides: Sequence[tuple[str, list[str]]], target: str, search: Search
    ) -> list[list[Translation]]:
        languages = [language for language, _ in sides]
        encoded = zip(*(self.backbone.encode_text(lines, language) for language, lines in sides), strict=True)
        texts = zip(*(lines for _, lines in sides), strict=True)
        by_line = [self._pieces(text, list(ids), languages) for text, ids in zip(texts, encoded, strict=True)]
        answers = iter(self._answer(list(itertools.chain(*by_line)), languages, target, search))
        return [_joined([next(answers) for _ in pieces]) for pieces in by_line]

    def _pieces(self, texts: Sequence[str], whole: Piece, languages: Sequence[str]) -> list[Piece]:
        """A line as the model can take it. Other sources help only where they split as the first does."""
        most = self.backbone.positions - 1
        if not whole[0]:
            return []
        if len(whole[0]) <= min(most, getattr(self.backbone.model.config, "trained_length", None) or most):
            return [[ids if len(ids) <= most else [] for ids in whole]]
        first, *others = (
            self._split(text, language) for text, language in zip(texts, languages, strict=True)
        )
        others = [other if len(other) == len(first) else [[]] * len(first) for other in others]
        return [list(piece) for piece in zip(first, *others, strict=True)]

    def _split(self, text: str, language: str) -> list[list[int]]:
        """Sentences. One that is still too long is cut between words, with room for its output to grow."""
        most, continues = self.backbone.positions - 1, self.backbone.vocabulary.continues_word
        pieces = []
        for ids in self.backbone.encode_text(_SENTENCE_END.split(text), language):
            size, start = (most if len(ids) <= most else max(1, most // 2)), 0
            while len(ids) - start > size:
                cuts = range(start + size, start, -1)
                stop = next((cut for cut in cuts if not continues[ids[cut]]), cuts[0])
                pieces.append(ids[start:stop])
                start = stop
            pieces.append(ids[start:])
        return [piece for piece in pieces if piece]

    def _answer(
        self, pieces: Sequence[Piece], languages: Sequence[str], target: str, search: Search
    ) -> list[list[Translation]]:
        kinds: dict[tuple[int, ...], list[int]] = {}  # piece numbers, by which sources they have
        for number, piece in enumerate(pieces):
            kinds.setdefault(tuple(side for side, ids in enumerate(piece) if ids), []).append(number)
        vocabulary = self.backbone.vocabulary
        requests = [
            Request(
                [
                    Sentences.of([pieces[n][side] for n in numbers], languages[side], vocabulary)
                    for side in kind
                ],
                target,
                search,
            )
            for kind, numbers in kinds.items()
        ]
        found: list[list[Translation]] = [[] for _ in pieces]
        for numbers, reply in zip(kinds.values(), self._respond(requests), strict=True):
            parts = (
                reply.rows.tolist(),
                self.backbone.decode_text(reply),
                reply.scores.tolist(),
                reply.lengths.tolist(),
            )
            for row, text, score, length in zip(*parts, strict=True):
                if score > -math.inf or not found[numbers[row]]:
                    found[numbers[row]].append(Translation(text, score, length + 1))
        return found


class WordTranslator(Translator):
    """Translates word by word. The model lends only its languages and limits."""

    def __init__(self, model: Any, tokenizer: Any, lexicon: Lexicon) -> None:
        super().__init__(model, tokenizer)
        self._respond, self._lexicon = WordByWord(lexicon, 2 * self.backbone.positions), lexicon

    @property
    def directions(self) -> list[tuple[str, str]]:
        return list(self._lexicon.tables)


class Wrapper(Translator):
    """The base of translators that pass their work on to another."""

    def __init__(self, translator: Translator) -> None:
        self.backbone, self._own = translator.backbone, translator

    @property
    def directions(self) -> list[tuple[str, str]]:
        return self._own.directions

    def serves(self, source: str, target: str) -> bool:
        return self._own.serves(source, target)

    def candidates(
        self, lines: Sequence[str], source: str, target: str, **options: Any
    ) -> list[list[Translation]]:
        return self._own.candidates(lines, source, target, **options)


class SeparateModels(Translator):
    """Hands each direction to a model of its own."""

    def __init__(self, translators: Mapping[tuple[str, str], Translator]) -> None:
        first = next(iter(translators.values())).backbone
        super().__init__(first.model, first.tokenizer)
        self.translators = translators

    @property
    def directions(self) -> list[tuple[str, str]]:
        return list(self.translators)

    def model_for(self, source: str, target: str) -> Translator:
        return self.translators[source, target]

    def without_mask(self) -> Translator:
        return SeparateModels({key: each.without_mask() for key, each in self.translators.items()})

    def serves(self, source: str, target: str) -> bool:
        return (source, target) in self.translators

    def candidates(
        self, lines: Sequence[str], source: str, target: str, **options: Any
    ) -> list[list[Translation]]:
        direction = self.find(source), self.find(target)
        if not self.serves(*direction) or options.get("via") or options.get("agree"):
            known = " and ".join(f"from {first} to {second}" for first, second in self.translators)
            raise UserError(f"These models translate only {known}, directly and from one source.")
        return self.translators[direction].candidates(lines, source, target, **options)


def _joined(pieces: Sequence[list[Translation]]) -> list[Translation]:
    """The n-th best translation of a split line is made of the n-th best of each piece."""
    if len(pieces) <= 1:
        return pieces[0] if pieces else [Translation("", 0.0, 0)]
    joined = []
    for parts in zip(*pieces, strict=False):
        texts = [part.text for part in parts if part.text]
        text = "".join(text if is_unspaced(text) else " " + text for text in texts).strip()
        joined.append(
            Translation(text, sum(part.score for part in parts), sum(part.tokens for part in parts))
        )
    return joined
