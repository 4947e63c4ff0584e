"""`Translator`, which takes lists of lines."""

import copy
import dataclasses
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from hf_runmt.answerers import Answerer, ByModel
from hf_runmt.backbones import backbone_for, load_backbones
from hf_runmt.data.batches import Direction, Search
from hf_runmt.model.errors import UserError
from hf_runmt.translator.drafting import Drafter
from hf_runmt.translator.glossary import Glossary, Terms
from hf_runmt.translator.mending import LOOP, SHORT
from hf_runmt.translator.sentences import Editor, Translation

logger = logging.getLogger(__name__)

LINES_AT_ONCE = 4096  # It bounds the memory.
_DOUBTFUL = (
    "%d of %d translations into %s still loop or are too short after every attempt. Their flags say which."
)


class Translator:
    """Translates lists of lines, directly, by agreement or through a pivot language.

    Args:
        model: A model, with its `tokenizer`. Or any `Answerer`, or a list with one for each direction.
        use_vocabulary_mask: Overrides the model's saved setting.
        bf16: Multiply in bfloat16.
        glossary: Terms and their translations, such as `{"fr,bm": "terms.csv"}`. See `Glossary`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        use_vocabulary_mask: bool | None = None,
        bf16: bool = False,
        glossary: Any = None,
    ) -> None:
        if tokenizer is not None:
            model = ByModel(backbone_for(model, tokenizer), use_vocabulary_mask, bf16)
        self.answerers: list[Answerer] = model if isinstance(model, list) else [model]
        self.backbones: list[Any] = [each.codec for each in self.answerers]  # A `Codec`, if it has no model.
        self.backbone = self.backbones[0]
        self._warned: set[Direction] = set()
        self.glossary, self._guarded = Glossary(glossary, self.find), True

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        device: str | torch.device | None = None,
        use_vocabulary_mask: bool | None = None,
        bf16: bool = False,
        glossary: Any = None,
    ) -> Self:
        """Load a run's folder or any saved checkpoint, on a GPU if there is one."""
        answerers = [ByModel(each, use_vocabulary_mask, bf16) for each in load_backbones(name, device)]
        return cls(answerers, glossary=glossary)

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
        sides = _checked([(source, lines), *(agree or {}).items()])
        languages, target = [self.find(code) for code in (source, *(agree or ()))], self.find(target)
        terms = self.glossary.terms(languages[0], target, self.backbone.habits)
        if via is not None:  # The terms are translated on the first hop, and only carried on the second.
            first_hop = vars(_search(self.backbone.default_search(), search)) | {"n_best": 1}
            halfway = self._translate(sides, languages, self.find(via), terms, first_hop)
            sides, languages = [[found[0].text for found in halfway]], [self.find(via)]
            terms = Terms({into: into for into in terms.translations.values()}, keep_capitals=True)
        found = self._translate(sides, languages, target, terms, search)
        if doubtful := sum(bool({LOOP, SHORT} & {*each[0].flags}) for each in found):
            logger.warning(_DOUBTFUL, doubtful, len(found), target)
        return found

    def _translate(
        self,
        sides: list[list[str]],
        languages: list[str],
        target: str,
        terms: Terms,
        search: Mapping[str, Any],
    ) -> list[list[Translation]]:
        """The journey of some lines: sentences with protected parts, checked drafts, and lines again."""
        answerer, found = self.answerer_for(languages, target), []
        editor, *others = (Editor(answerer.codec, code, target, terms, self._guarded) for code in languages)
        draft = Drafter(
            answerer, languages, target, _search(answerer.codec.default_search(), search), self._guarded
        )
        for at in range(0, len(sides[0]), LINES_AT_ONCE):
            lines = list(map(editor.read, sides[0][at : at + LINES_AT_ONCE]))
            for other, side in zip(others, sides[1:], strict=True):
                other.add_versions(lines, side[at : at + LINES_AT_ONCE])
            sentences = [sentence for line in lines for sentence in line.sentences]
            drafts = iter(draft([sentence.task for sentence in sentences]))
            # What a pair of tags encloses is also translated alone, so that it can be found in the whole.
            stretches = list(dict.fromkeys(text for each in sentences for text in each.stretches().values()))
            alone = self._translate([stretches], languages[:1], target, terms, search) if stretches else []
            hints = {text: each[0].text for text, each in zip(stretches, alone, strict=True)}
            found += [editor.write(line, [next(drafts) for _ in line.sentences], hints) for line in lines]
        return found

    @property
    def languages(self) -> list[str]:
        return self.backbone.languages

    @property
    def directions(self) -> list[Direction]:
        """The directions that it was trained on or, where a model does not say, all of them."""
        return [direction for answerer in self.answerers for direction in answerer.directions]

    def find(self, code: str) -> str:
        """The language that `code` means, under the name that training gave it."""
        found, trained = self.backbone.find(code), itertools.chain(*self.directions)
        return next((name for name in trained if self.backbone.find(name) == found), found)

    def serves(self, source: str, target: str) -> bool:
        """Whether it can attempt a direction, trained or not."""
        separate = len(self.answerers) > 1
        return (source, target) in self.directions if separate else self.backbone.serves(source, target)

    def answerer_for(self, sources: Sequence[str], target: str) -> Answerer:
        """The one that translates from `sources`. It warns, once, of a direction that was not trained."""
        trained = self.directions
        if not all(self.serves(source, target) for source in sources):
            known = " and ".join(f"from {first} to {second}" for first, second in trained)
            raise UserError(f"This model translates only {known}.")
        for source in () if self.backbone.knows_all_directions else sources:
            if source != target and (source, target) not in {*trained, *self._warned}:
                self._warned.add((source, target))
                pivots = [via for via in self.languages if {(source, via), (via, target)} <= set(trained)]
                advice = f" Try --via {pivots[0]}." if pivots else ""
                logger.warning("This model was not trained from %s to %s.%s", source, target, advice)
        first, *others = self.answerers
        return next((other for other in others if (sources[0], target) in other.directions), first)

    def wrapped(self, wrap: Callable[[Answerer], Answerer]) -> Self:
        """A copy that asks `wrap(answerer)` in place of each of its answerers."""
        other = copy.copy(self)
        other.answerers = list(map(wrap, self.answerers))
        return other

    def unguarded(self) -> Self:
        """A copy that only splits and joins lines, and so shows what the model itself writes."""
        other = copy.copy(self)
        other._guarded = False
        return other

    def without_mask(self) -> Self:
        return self.wrapped(lambda answerer: answerer.without_mask())


def _checked(given: Sequence[tuple[str, Sequence[str]]]) -> list[list[str]]:
    """The lines of each language as a list, once they are known to be aligned text."""
    if any(isinstance(side, str) for _, side in given):
        raise UserError("Give a list of lines, not one string: translate([text], ...).")
    sides = [list(side) for _, side in given]
    for (language, _), side in zip(given, sides, strict=True):
        if len(side) != len(sides[0]):
            raise UserError(f"There are {len(sides[0])} lines to translate, but {len(side)} in {language}.")
        for number, line in enumerate(side, 1):
            if not isinstance(line, str):
                raise UserError(f"Line {number} in {language} is {line!r}, not text. A missing line is ''.")
    return sides


def _search(saved: Search, options: Mapping[str, Any]) -> Search:
    """The saved search, changed by the caller's options, with beams enough for them."""
    options = {key: value for key, value in options.items() if value is not None}
    beams = 1 if options.get("sample") else max(saved.num_beams, options.get("n_best", 1))
    return dataclasses.replace(saved, **{"num_beams": beams, **options})
