"""What a plan does for a new model that learns from a few thousand pairs.

The numbers were chosen on the validation text of Bambara, Asháninka, Cherokee and Minangkabau.
"""

import math
from dataclasses import replace

from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.data.survey import Survey
from hf_runmt.planning.sizes import Size
from hf_runmt.training.arguments import Arguments
from hf_runmt.training.joint.settings import JointSettings

MOST_WORDS = 2_000_000  # of parallel text. Of more, too small a part is aligned. A judgement.
FINER = 1.5  # On a CPU, it takes this many times the steps, each as much smaller.
HURRIED_STEPS = 4000  # With time for fewer, joint EM leaves more of it to the real pairs.
HURRIED_READINGS = 2  # It then reads each synthetic pair this many times, to spend less on translating.
FRESH_PASSES = 10  # over the pairs. With fewer, recombining them and dropout only slow learning.
DROPOUT_A_DOUBLING = 0.08  # of the passes beyond those


def _paired_words(survey: Survey) -> int:
    return sum(sum(corpus.words.values()) for corpus in survey.corpora if len(corpus.files) > 1)


def suits(survey: Survey) -> bool:
    return 0 < _paired_words(survey) < MOST_WORDS


def finer(size: Size, steps: int) -> tuple[Size, int]:
    """The same tokens, in more steps."""
    return replace(size, round_tokens=round(size.round_tokens / FINER)), round(steps * FINER)


def time_to_spare(survey: Survey, tokens: float) -> bool:
    """Whether half of `tokens` of training is enough for the pairs. If not, joint EM does harm."""
    return tokens / 2 >= FRESH_PASSES * _paired_words(survey)


def in_a_hurry(joint: JointSettings, k: int) -> JointSettings:
    """Joint EM for a model that has no time to translate well, with `k` translations of each sentence."""
    return replace(joint, iterations=1, beam=max(2, k), real_share=0.5)


def settings(
    shape: ModelSettings, training: Arguments, survey: Survey, tokens: float
) -> tuple[ModelSettings, Arguments]:
    """The model and the arguments for `tokens` of training on the pairs. Those in `training` stand."""
    doublings = math.log2(tokens / _paired_words(survey) / FRESH_PASSES)
    training = {"guide_attention": True, "recombine": doublings > 0} | training
    if training["recombine"] or doublings <= 0:
        shape = replace(shape, dropout=round(min(max(0.0, DROPOUT_A_DOUBLING * doublings), shape.dropout), 2))
    # Such a model stops early, and repeats itself.
    return replace(shape, length_penalty=2.0, beam_repetition_penalty=1.6), training
