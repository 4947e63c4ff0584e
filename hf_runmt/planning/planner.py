"""Fills in a recipe."""

import dataclasses
import math
from collections.abc import Mapping

from hf_runmt.backbones.encoders.weights import encoder_shape
from hf_runmt.backbones.native.creation import ModelSettings
from hf_runmt.backbones.pretrained import Base, PretrainedSettings
from hf_runmt.config.recipe import Method, Recipe
from hf_runmt.data.vocabulary import default_vocab_size
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import Generating
from hf_runmt.planning import sizes
from hf_runmt.planning.schedules import choose_method, joint_pair, joint_stages, method_stages, share_steps
from hf_runmt.planning.sizes import Hardware, Size
from hf_runmt.training.joint.settings import JointSettings

# With this many words in every language, and a GPU, MLM pretraining replaces the lexicon, as in the papers.
PRETRAINING_WORDS = 100_000_000
HEADROOM = 3  # With a time budget, the plan has steps enough for a machine this much quicker than guessed.
POOLED_ROUNDS = 4
LATER_RATE = 0.43  # The learning rate of later stages, as a share of the first's.


def plan(recipe: Recipe, words: Mapping[str, int], hardware: Hardware, sentence_words: float = 20) -> Recipe:
    """Fill in whatever `recipe` leaves open, given about how many words each language and a sentence have."""
    total = sum(words.values())
    # A recipe with its own stages has its own model too, which no time budget makes smaller.
    size = sizes.size_for(total, None if recipe.stages else recipe.seconds, hardware)
    vocab_size = recipe.data.vocab_size or min(default_vocab_size(total, len(words)), size.vocabulary)
    pretrained = PretrainedSettings(**recipe.pretrained) if recipe.pretrained else None
    filled = dataclasses.replace(
        recipe,
        data=dataclasses.replace(recipe.data, vocab_size=vocab_size),
        training=dict(recipe.training),
        joint=dict(recipe.joint),
        evaluation=dataclasses.asdict(EvaluationSettings(**recipe.evaluation)),
        pretrained=dataclasses.asdict(pretrained) if pretrained else {},
    )
    fitting = math.inf  # the steps that there will be time for
    if not recipe.stages:
        rate = sizes.pretrained_rate(pretrained, pretrained.bases[0]) if pretrained else size.learning_rate
        size = dataclasses.replace(
            size, round_tokens=recipe.round_tokens or size.round_tokens, learning_rate=rate
        )
        filled.method = _method(filled, pretrained)
        steps = sizes.steps_for(filled.method, total, size, hardware)
        if recipe.seconds:
            fitting = sizes.steps_within(recipe.seconds, size, vocab_size, hardware)
            steps = min(
                HEADROOM * int(fitting), steps * (3 if filled.method in ("supervised", "joint") else 20)
            )
        base = pretrained.bases[0] if pretrained else None
        taken = min(filled.training.get("max_steps", steps), fitting)
        # MLM needs much text in every language, and the time to read it in half of the run.
        read = taken * size.step_tokens(hardware) / 2 / len(words)
        plenty = hardware.accelerated and min(read, *words.values()) >= PRETRAINING_WORDS
        _add_stages(filled, base, size, steps, words, plenty)
        _add_model(filled, base, size, taken, words, hardware)
    if "max_steps" in filled.training:
        filled.stages = share_steps(filled.stages, filled.training.pop("max_steps"))
    if filled.joint or filled.stages[-1].joint:
        joint = JointSettings(
            **{"pair": filled.joint.get("pair") or joint_pair(filled.data, words), **filled.joint}
        )
        filled.joint = dataclasses.asdict(joint)
        if not recipe.stages and "iteration_sentences" not in recipe.joint and joint.iterations:
            # Translate no more than an M-step has time to read.
            likely = min(1, fitting / sum(stage.steps for stage in filled.stages))
            tokens = likely * filled.stages[-1].steps * joint.batch_tokens * hardware.processes
            filled.joint["iteration_sentences"] = math.ceil(
                tokens / joint.iterations / sentence_words / joint.k
            )
    filled.model = dict(filled.model) if pretrained else dataclasses.asdict(ModelSettings(**filled.model))
    return filled


def _method(recipe: Recipe, pretrained: PretrainedSettings | None) -> Method:
    if pretrained and (len(pretrained.init) > 1 or pretrained.bases[0].type == "marian"):
        recipe.joint.setdefault("separate_models", True)
    method = recipe.method or ("joint" if recipe.joint else choose_method(recipe.data))
    if recipe.joint and method != "joint":
        raise UserError(f"{next(iter(recipe.joint))} is a setting of joint EM, not of --method {method}.")
    return method


def _add_stages(
    recipe: Recipe, base: Base | None, size: Size, steps: int, words: Mapping[str, int], plenty: bool
) -> None:
    data, joint = recipe.data, recipe.joint
    # A model that translates every language already has no use for a lexicon.
    fluent = bool(base and all(map(base.translates, data.languages)))
    if recipe.method == "joint":
        joint.setdefault("pair", joint_pair(data, words))
        stages, tokens = joint_stages(data, JointSettings(**joint), size, steps, fluent)
        joint.setdefault("batch_tokens", tokens)
    else:
        assert recipe.method is not None
        stages = method_stages(recipe.method, data, size, steps, plenty and not (base or data.dictionary))
    if fluent:
        stages[0] = dataclasses.replace(stages[0], name="adapting", answers="model")
    for number, stage in enumerate(stages):
        if number and "learning_rate" not in recipe.training:
            stage.training["learning_rate"] = round(size.learning_rate * LATER_RATE, 6)
        decodes = stage.answers == "model" and any(isinstance(each, Generating) for each in stage.objectives)
        if decodes and "pooled_rounds" not in recipe.training:
            stage.training["pooled_rounds"] = POOLED_ROUNDS
    recipe.stages = stages


def _add_model(
    recipe: Recipe, base: Base | None, size: Size, steps: float, words: Mapping[str, int], hardware: Hardware
) -> None:
    """Its shape, and the training arguments that depend on that, for about `steps` of training."""
    assert recipe.method is not None
    dropout = sizes.dropout_for(recipe.method, words, steps * size.step_tokens(hardware), hardware)
    shape = (
        sizes.pretrained_shape(base, dropout, hardware) if base else sizes.shape(size, dropout, recipe.model)
    )
    recipe.model = shape | recipe.model
    width = recipe.model.get("d_model", 0)
    if base and base.kind != "translator":
        width = encoder_shape(base, {}).d_model if base.kind == "encoder" else base.config["d_model"]
    muon = sizes.suits_muon(width, steps) and not base and "optim" not in recipe.training
    recipe.training = (
        sizes.training_arguments(size, hardware, width, recipe.training)
        | ({"muon": True} if muon else {})
        | recipe.training
    )
