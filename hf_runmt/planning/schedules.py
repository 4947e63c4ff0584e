"""Which method suits the files, and which objectives train in each of its stages."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from hf_runmt.config.recipe import Method
from hf_runmt.data.settings import DataSettings
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import MLM, RABT, TLM, XBT, BackTranslation, Denoising, Objective, Supervised
from hf_runmt.planning.sizes import Size
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.stages import Stage

FEW_LANGUAGES = 6

Pair = tuple[str, str]


def choose_method(data: DataSettings) -> Method:
    if not data.parallel:
        return "unmt"
    if data.mono and _all_linked(data.languages, data.paired):
        return "joint"
    return "runmt" if _unpaired(data.languages, data.paired) else "supervised"


def joint_pair(data: DataSettings, words: Mapping[str, int]) -> Pair:
    """The pair with plain text on the most sides and, of those, with the least text."""
    plain = [language for files in data.mono for language in files]
    if not data.paired:
        raise UserError("The joint method needs --parallel text. With plain text only, use --method unmt.")
    for language in plain:
        if not any(language in pair for pair in data.paired):
            raise UserError(
                f"Joint EM cannot use the --mono text in {language}, as no --parallel text has it. "
                "Check its code, or use --method runmt to learn it without pairs."
            )
    return max(
        data.paired, key=lambda pair: (len(set(pair) & set(plain)), -sum(map(words.__getitem__, pair)))
    )


def _unpaired(languages: Sequence[str], paired: Sequence[Pair]) -> list[Pair]:
    """Pairs grow with the square of the languages. So among many, only those with the first are learned,
    or with the next if the first has parallel text with every other.
    """
    pairs = [pair for pair in itertools.combinations(languages, 2) if pair not in paired]
    return [pair for pair in pairs if len(languages) <= FEW_LANGUAGES or pair[0] == pairs[0][0]]


def _families(languages: Sequence[str], paired: Sequence[Pair]) -> tuple[list[Objective], ...]:
    """Supervised training, denoising and back-translation, wherever each applies."""
    return (
        [Supervised(*direction) for direction in _both_ways(paired)],
        [Denoising(language) for language in languages],
        [BackTranslation(*direction) for direction in _both_ways(_unpaired(languages, paired))],
    )


def _both_ways(pairs: Sequence[Pair]) -> list[Pair]:
    return [direction for pair in pairs for direction in (pair, pair[::-1])]


def _all_linked(languages: Sequence[str], paired: Sequence[Pair]) -> bool:
    """Whether parallel text leads from every language to every other, through any others."""
    reached = {languages[0]}
    for _ in languages:
        reached |= {second for first, second in _both_ways(paired) if first in reached}
    return len(reached) == len(languages)


def method_stages(method: Method, data: DataSettings, size: Size, steps: int, pretrain: bool) -> list[Stage]:
    languages, paired = data.languages, [] if method == "unmt" else data.paired
    unpaired = _unpaired(languages, paired)
    if method != "unmt" and not paired:
        raise UserError(
            f"The {method} method needs --parallel text. With plain text only, use --method unmt."
        )
    if method == "runmt" and not unpaired:
        raise UserError(
            "The runmt method needs a third language, without parallel text to one of the others."
        )
    supervised, denoising, back = _families(languages, paired)
    if method == "supervised":
        return [Stage("supervised", steps, _round(size, (supervised, 1)), answers="lexicon")]
    agreement = _agreement(languages, paired, unpaired)
    linked = _all_linked(languages, paired)
    left = denoising if pretrain or linked else _not_read_by(back, denoising)
    everything = _round(
        size, (back, 4), (agreement, 2), (supervised, 2), (left, 3 * len(left) / len(languages))
    )
    if pretrain:
        masked = _round(
            size, ([MLM(language) for language in languages], 3), ([TLM(*pair) for pair in paired], 1)
        )
        first = Stage("pretraining", steps, masked)
    elif linked:
        first = Stage("supervised", steps, _round(size, (supervised, 4), (denoising, 1)), answers="lexicon")
    else:
        first = Stage("lexicon", steps, everything, answers="lexicon")
    return share_steps(
        [first, Stage("self-training", steps, everything, decoder_from_encoder=pretrain)], steps
    )


def _not_read_by(back: Sequence[Objective], denoising: Sequence[Objective]) -> list[Objective]:
    """The lexicon's translations are noisy, so learning from them is denoising as well."""
    read = {objective.reads for objective in back}
    return [objective for objective in denoising if objective.reads not in read]


def _agreement(languages: Sequence[str], paired: Sequence[Pair], weak: Sequence[Pair]) -> list[Objective]:
    """Every corpus teaches each language that one of its own has a `weak` link with.

    RAT is left out: it trains on the model's own output, and makes a weak model collapse.
    """
    links = set(_both_ways(weak))
    return [
        kind(source, reference, target)
        for source, reference in paired
        for target in languages
        if {(source, target), (reference, target)} & links and target not in (source, reference)
        for kind in (RABT, XBT)
    ]


def joint_stages(
    data: DataSettings, settings: JointSettings, size: Size, steps: int, fluent: bool
) -> tuple[list[Stage], int]:
    """The stages, and the tokens that an M-step gives to the pairs of each direction."""
    languages, paired, own = data.languages, data.paired, settings.directions
    unpaired = _unpaired(languages, paired)
    supervised, denoising, back = _families(languages, paired)
    agreement = _agreement(languages, paired, [*unpaired, settings.pair])
    by_lexicon = back + [BackTranslation(*direction) for direction in own]
    left = _not_read_by(by_lexicon, denoising)
    start = _round(
        size, (by_lexicon, 4), (agreement, 2), (supervised, 4), (left, 3 * len(left) / len(languages))
    )
    start = _round(size, (supervised, 1)) if fluent else start
    others = [objective for objective in supervised if objective.reads not in own]
    placeholder = Supervised(*settings.pair)
    pairs, *beside = _round(size, ([placeholder], 6), (others, 2), (back, 2), (agreement, 2))
    # The pairs' weight is 1 in an M-step.
    beside = [
        dataclasses.replace(o, weight=round(o.weight_at(0) / pairs.weight_at(0), 4).item()) for o in beside
    ]
    stages = [Stage("lexicon", 1, start, answers="lexicon"), Stage("joint", 3, beside, joint=True)]
    return share_steps(stages, steps), pairs.batch_tokens // 2


def _round(size: Size, *groups: tuple[Sequence[Objective], float]) -> list[Objective]:
    """Share a round's tokens among the groups that have members, with weights to match."""
    total = sum(share for members, share in groups if members)
    objectives = []
    for members, share in groups:
        for objective in members:
            part = share / total / len(members) / objective.sides
            tokens = max(32, round(size.round_tokens * part))
            objectives.append(
                dataclasses.replace(objective, weight=round(part, 4), batch_tokens=tokens, batch_size=None)
            )
    return objectives


def share_steps(stages: Sequence[Stage], steps: int) -> list[Stage]:
    """Exactly `steps` in the stages' proportions, and at least one each."""
    if steps < len(stages):
        raise UserError(f"max_steps must be at least {len(stages)}, one for each stage.")
    ends = list(itertools.accumulate(stage.steps for stage in stages))
    marks = [0]
    for done, end in enumerate(ends, 1):
        marks.append(min(max(round(steps * end / ends[-1]), marks[-1] + 1), steps - len(stages) + done))
    return [
        dataclasses.replace(stage, steps=b - a)
        for stage, (a, b) in zip(stages, itertools.pairwise(marks), strict=True)
    ]
