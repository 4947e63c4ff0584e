"""The account of a finished model: its test scores, its diagnostics and what it wrote."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_runmt.answerers.wrappers import Remembering
from hf_runmt.data.batches import Direction
from hf_runmt.data.corpora import Corpora
from hf_runmt.evaluation.diagnostics import diagnose
from hf_runmt.evaluation.metrics import STANDARD, metric_for, score
from hf_runmt.evaluation.testing import Aligned, Output, score_output, translate_directions
from hf_runmt.files import write_json
from hf_runmt.formats import DIAGNOSTICS, SCORES, TRANSLATIONS, YARDSTICKS
from hf_runmt.model.languages import canonical_language
from hf_runmt.translator import Translator

DIAGNOSED_LINES, SAMPLE_LINES = 200, 10  # of each validation set: all that is held out, and a few to show


@dataclass(frozen=True)
class EvaluationSettings:
    """The `evaluation` section of a recipe.

    Attributes:
        metrics: Comparisons rank and test by the first BLEU among them.
        lowercase: Ignore case.
        via: Translate the test sets through this language.
    """

    metrics: tuple[str, ...] = STANDARD
    lowercase: bool = False
    via: str | None = None

    def __post_init__(self) -> None:
        for name in self.metrics or [""]:
            metric_for(name, "en")
        object.__setattr__(self, "via", self.via and canonical_language(self.via))


def assess(
    translator: Translator,
    tests: Mapping[str, Aligned],
    corpora: Corpora,
    settings: EvaluationSettings,
    folder: Path | None,
    lexicon: Translator | None = None,
) -> None:
    """Write the account into `folder`. The scores come last, and so mark it as whole.

    Args:
        tests: By name. With none, the translations are a few of the validation text of `corpora`.
        folder: `None` in a process that only helps to translate.
        lexicon: Translates word by word, for a baseline beside each score.
    """
    translator = translator.wrapped(Remembering)
    directions, via, validation = translator.directions, settings.via, corpora.validation
    if via:
        directions = [(a, c) for a, b in directions for d, c in directions if b == d == via]
    diagnostics = diagnose(translator, validation, DIAGNOSED_LINES, num_beams=None)
    shown = tests or {
        f"validation {number}": {language: lines[:SAMPLE_LINES] for language, lines in texts.items()}
        for number, texts in enumerate(validation, 1)
    }
    outputs = [
        {"set": name, **output}
        for name, texts in shown.items()
        for output in translate_directions(translator, texts, directions, via, referenced=bool(tests))
    ]
    yardsticks = [_yardstick(translator, each, tests, outputs, corpora) for each in translator.directions]
    if folder is None:
        return
    write_json(folder / YARDSTICKS, yardsticks)
    write_json(folder / DIAGNOSTICS, diagnostics)
    write_json(folder / TRANSLATIONS, {"sets": shown, "outputs": outputs})
    rows = []
    for output in outputs if tests else ():
        source, target, texts = output["source"], output["target"], tests[output["set"]]
        options = {"metrics": settings.metrics, "lowercase": settings.lowercase, "confidence": True}
        rows.append(score_output(output, [texts[target]], texts[source], **options))
        if lexicon and (source, target) in lexicon.directions:
            words = lexicon(texts[source], source, target, num_beams=1)
            baseline = score(words, [texts[target]], target, ["bleu"], settings.lowercase)
            rows[-1]["lexicon_bleu"] = baseline["bleu"]
    write_json(folder / SCORES, rows)


def _yardstick(
    translator: Translator,
    direction: Direction,
    tests: Mapping[str, Aligned],
    outputs: list[Output],
    corpora: Corpora,
) -> dict[str, Any]:
    """A direction's scores beside copying: on its first test set, or else on the diagnosed lines."""
    (source, target), paired = direction, (c for c in corpora.corpora if set(direction) <= set(c.languages))
    row = {"source": source, "target": target, "pairs": sum(map(len, paired))}
    if tested := next((o for o in outputs if tests and (o["source"], o["target"]) == direction), None):
        text, texts, output = "test", tests[tested["set"]], tested["hypotheses"]
    elif found := next((texts for texts in corpora.validation if set(direction) <= set(texts)), None):
        text, texts = "validation", {name: found[name][:DIAGNOSED_LINES] for name in direction}
        output = translator.unguarded()(texts[source], source, target)
    else:
        return row
    ours, copied = (
        score(lines, [texts[target]], target, ("chrf", "bleu")) for lines in (output, texts[source])
    )
    return row | {"text": text, "chrf": ours["chrf"], "bleu": ours["bleu"], "copy_chrf": copied["chrf"]}
