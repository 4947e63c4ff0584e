"""Which method suits the files, and which objectives train in each of its stages."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from hf_runmt.config.recipe import Method, Recipe
from hf_runmt.data.batches import Direction
from hf_runmt.data.preparation import FEW_PAIRS
from hf_runmt.data.survey import Survey
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import MLM, RABT, TLM, XBT, BackTranslation, Denoising, Objective, Supervised
from hf_runmt.planning.sizes import Size
from hf_runmt.training.joint.stage import JointSettings, JointStage
from hf_runmt.training.stages import Stage

_NO_PAIRS = "The {} method needs --parallel text. With plain text only, use --method unmt."
FEW_LANGUAGES = 6  # With more, a round would have too little of each pair. A judgement.

Group = tuple[Sequence[Objective], float]  # objectives, and their share of a round beside the other groups


def _both_ways(pairs: Sequence[Direction]) -> list[Direction]:
    return [direction for a, b in pairs for direction in ((a, b), (b, a))]


@dataclass(frozen=True)
class Links:
    """How a run's languages are connected.

    Attributes:
        plain: The languages that have plain text.
        paired: The pairs of languages that have parallel text.
        thin: Those that have too little of it to start from. They are learned from plain text as well.
    """

    languages: Sequence[str]
    plain: set[str]
    paired: Sequence[Direction]
    thin: Sequence[Direction]

    @classmethod
    def of(cls, recipe: Recipe, survey: Survey) -> Self:
        plain, paired = set().union(*recipe.data.mono), [] if recipe.method == "unmt" else recipe.data.paired
        lines = {pair: sum(c.lines for c in survey.corpora if set(pair) <= set(c.files)) for pair in paired}
        chooses = recipe.method in (None, "runmt") and not recipe.pretrained.one_way
        thin = [pair for pair in paired if chooses and lines[pair] < FEW_PAIRS and plain & set(pair)]
        return cls(recipe.data.languages, plain, [pair for pair in paired if pair not in thin], thin)

    @property
    def unpaired(self) -> list[Direction]:
        """The other pairs to learn. Among many languages, those are only the first one's that it lacks."""
        pairs = [pair for pair in itertools.combinations(self.languages, 2) if pair not in self.paired]
        few = len(self.languages) <= FEW_LANGUAGES
        return [pair for pair in pairs if few or pair[0] == pairs[0][0] or pair in self.thin]

    @property
    def connected(self) -> bool:
        """Whether parallel text leads from every language to every other, through any others."""
        reached = {self.languages[0]}
        for _ in self.languages:
            reached |= {second for first, second in _both_ways(self.paired) if first in reached}
        return len(reached) == len(self.languages)

    @property
    def method(self) -> Method:
        if not self.paired and not self.thin:
            return "unmt"
        return "joint" if self.plain and self.connected else "runmt" if self.unpaired else "supervised"

    def joint_pair(self, words: Mapping[str, int]) -> Direction:
        """The pair for joint EM: that with plain text on most sides and, of those, with least text."""
        if not (paired := [*self.paired, *self.thin]):
            raise UserError(_NO_PAIRS.format("joint"))
        if unused := self.plain.difference(*paired):
            raise UserError(
                f"Joint EM cannot use the --mono text in {min(unused)}, as no --parallel text has it. "
                "Check its code, or use --method runmt to learn it without pairs."
            )
        return max(paired, key=lambda pair: (len(self.plain & set(pair)), -sum(words[code] for code in pair)))

    def agreement(self, weak: Sequence[Direction]) -> list[Objective]:
        """RABT and XBT from every corpus, into each language that it has a `weak` link with.

        RAT is left out: it trains on the model's own output, and makes a weak model collapse.
        """
        links = set(_both_ways(weak))
        return [
            kind(source, reference, target)
            for source, reference in self.paired
            for target in self.languages
            if {(source, target), (reference, target)} & links and target not in (source, reference)
            for kind in (RABT, XBT)
        ]

    def denoising(self, beside: Sequence[Objective] = ()) -> Group:
        """Denoising of each language that nothing `beside` it reads. The lexicon's output is noisy too."""
        read = {objective.reads for objective in beside}
        objectives = [Denoising(language) for language in self.languages if (language,) not in read]
        return objectives, 3 * len(objectives) / len(self.languages)


def _each_way(kind: type[Supervised | BackTranslation], pairs: Sequence[Direction]) -> list[Objective]:
    return [kind(*direction) for direction in _both_ways(pairs)]


def method_stages(method: Method, links: Links, size: Size, pretrain: bool, few_pairs: bool) -> list[Stage]:
    """The stages of any method but joint EM. Their steps are only proportions.

    With `few_pairs` in each of several corpora, the directions that have pairs get most of the run.
    """
    if method != "unmt" and not (links.paired or links.thin):
        raise UserError(_NO_PAIRS.format(method))
    if method == "runmt" and not links.unpaired:
        raise UserError("The runmt method needs a third language that lacks pairs with one of the others.")
    supervised, back = _each_way(Supervised, links.paired), _each_way(BackTranslation, links.unpaired)
    if method == "supervised":
        return [Stage("supervised", 1, _round(size, (supervised, 1)), answers="lexicon")]
    if few_pairs:
        linking = _round(size, (supervised, 6), (back, 1), (links.agreement(links.unpaired), 3))
        first = Stage("supervised", 4, _round(size, (supervised, 1)), answers="lexicon")
        return [first, Stage("self-training", 1, linking)]
    thin = _each_way(Supervised, links.thin)
    groups = (back, 4), (links.agreement(links.unpaired), 2), (supervised, 2), (thin, 1)
    everything = _round(size, *groups, links.denoising(() if pretrain or links.connected else back))
    if pretrain:
        masked = (list(map(MLM, links.languages)), 3), ([TLM(*pair) for pair in links.paired], 1)
        first = Stage("pretraining", 1, _round(size, *masked))
    elif links.connected:
        objectives = _round(size, (supervised, 4), (links.denoising()[0], 1))
        first = Stage("supervised", 1, objectives, answers="lexicon")
    else:
        first = Stage("lexicon", 1, everything, answers="lexicon")
    return [first, Stage("self-training", 1, everything, decoder_from_encoder=pretrain)]


def joint_stages(
    links: Links, settings: JointSettings, size: Size, fluent: bool, hurried: bool
) -> tuple[list[Stage], int]:
    """The stages of joint EM, and the tokens that an M-step gives to the pairs of each direction.

    A `hurried` plan spends longer on the real pairs first, as a weak model's translations teach little.
    """
    pair = settings.directions[0]
    supervised, back = _each_way(Supervised, links.paired), _each_way(BackTranslation, links.unpaired)
    agreement = links.agreement([*links.unpaired, pair])
    by_lexicon = back + _each_way(BackTranslation, [pair])
    start = (by_lexicon, 4), (agreement, 2), (supervised, 12 if hurried else 4), links.denoising(by_lexicon)
    first = Stage("lexicon", 1, _round(size, *([(supervised, 1)] if fluent else start)), answers="lexicon")
    others = [objective for objective in supervised if objective.reads not in settings.directions]
    pairs, *beside = _round(size, ([Supervised(*pair)], 6), (others, 2), (back, 2), (agreement, 2))
    # The pairs' weight is 1 in an M-step.
    beside = [replace(o, weight=round(o.weight_at(0) / pairs.weight_at(0), 4).item()) for o in beside]
    return [first, JointStage("joint", 1 if hurried else 3, beside)], pairs.batch_tokens // 2


def _round(size: Size, *groups: Group) -> list[Objective]:
    """Share a round's tokens among the groups that have members, with weights to match."""
    total, objectives = sum(share for members, share in groups if members), []
    for members, share in groups:
        for objective in members:
            part = share / total / len(members) / objective.sides
            tokens = max(32, round(size.round_tokens * part))
            objectives.append(replace(objective, weight=round(part, 4), batch_tokens=tokens, batch_size=None))
    return objectives


def share_steps(stages: Sequence[Stage], steps: int) -> list[Stage]:
    """Exactly `steps` in the stages' proportions, and at least one each."""
    if steps < len(stages):
        raise UserError(f"max_steps must be at least {len(stages)}, one for each stage.")
    ends = list(itertools.accumulate(stage.steps for stage in stages))
    marks = [0]
    for done, end in enumerate(ends, 1):
        marks.append(min(max(round(steps * end / ends[-1]), marks[-1] + 1), steps - len(stages) + done))
    return [replace(stage, steps=marks[at + 1] - marks[at]) for at, stage in enumerate(stages)]
