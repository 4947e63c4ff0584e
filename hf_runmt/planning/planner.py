"""Fills in a recipe."""

import dataclasses
import math
from collections.abc import Mapping

from hf_runmt.backbones.creation import ModelSettings
from hf_runmt.data.vocabulary import default_vocab_size
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import Generating
from hf_runmt.planning import sizes
from hf_runmt.planning.schedules import choose_method, joint_pair, joint_stages, method_stages, share_steps
from hf_runmt.planning.sizes import CPU_SIZES, GPU_SIZES, Hardware
from hf_runmt.pretrained.encoders import encoder_shape
from hf_runmt.pretrained.settings import PretrainedSettings
from hf_runmt.recipe import Recipe
from hf_runmt.training.joint.settings import JointSettings

# With this many words in every language, and a GPU, MLM pretraining replaces the lexicon, as in the papers.
PRETRAINING_WORDS = 100_000_000
HEADROOM = 3  # With a time budget, the plan has steps enough for a machine this much quicker than guessed.
POOLED_ROUNDS = 4
LATER_RATE = 0.43  # The learning rate of later stages, as a share of the first's.


def plan(recipe: Recipe, words: Mapping[str, int], hardware: Hardware, sentence_words: float = 20) -> Recipe:
    """Fill in whatever `recipe` leaves open, given about how many words each language and a sentence have."""
    data, total = recipe.data, sum(words.values())
    size = next(size for size in (GPU_SIZES if hardware.accelerated else CPU_SIZES) if total <= size.words)
    vocab_size = data.vocab_size or min(default_vocab_size(total, len(words)), size.vocabulary)
    data = dataclasses.replace(data, vocab_size=vocab_size)
    method, model, training, stages = recipe.method, dict(recipe.model), dict(recipe.training), recipe.stages
    joint, planned = dict(recipe.joint), not stages
    seconds, likely = recipe.seconds, 1.0  # the share of the planned steps that there will be time for
    pretrained = PretrainedSettings(**recipe.pretrained) if recipe.pretrained else None
    base = pretrained and pretrained.bases[0]
    # A model that translates every language already has no use for a lexicon.
    fluent = bool(base and all(map(base.translates, data.languages)))
    if planned:
        if pretrained and base and (len(pretrained.init) > 1 or base.type == "marian"):
            joint.setdefault("separate_models", True)
        if pretrained and base:
            size = dataclasses.replace(size, learning_rate=sizes.pretrained_rate(pretrained, base))
        method = method or ("joint" if joint else choose_method(data))
        if joint and method != "joint":
            raise UserError(f"{next(iter(joint))} is a setting of joint EM, not of --method {method}.")
        size = dataclasses.replace(size, round_tokens=recipe.round_tokens or size.round_tokens)
        pretrain = (
            hardware.accelerated
            and min(words.values()) >= PRETRAINING_WORDS
            and not (base or data.dictionary)
        )
        steps = sizes.steps_for(method, total, size, hardware)
        if seconds:
            usual, fitting = steps, sizes.steps_within(seconds, size, vocab_size, hardware)
            steps = min(HEADROOM * fitting, usual * (3 if method in ("supervised", "joint") else 20))
            likely = min(1, fitting / steps)
        if method == "joint":
            joint.setdefault("pair", joint_pair(data, words))
            stages, joint["batch_tokens"] = joint_stages(data, JointSettings(**joint), size, steps, fluent)
            joint |= recipe.joint
        else:
            stages = method_stages(method, data, size, steps, pretrain)
        if fluent:
            stages[0] = dataclasses.replace(stages[0], name="adapting", answers="model")
        if "learning_rate" not in training:
            for stage in stages[1:]:
                stage.training["learning_rate"] = round(size.learning_rate * LATER_RATE, 6)
        for stage in stages if "pooled_rounds" not in training else ():
            if stage.answers == "model" and any(isinstance(each, Generating) for each in stage.objectives):
                stage.training["pooled_rounds"] = POOLED_ROUNDS
        dropout = sizes.dropout_for(method, total, hardware)
        model = (
            sizes.pretrained_shape(base, dropout, hardware) if base else sizes.shape(size, dropout, model)
        ) | model
        width = model.get("d_model", 0)
        if base and base.kind != "translator":
            width = encoder_shape(base, {}).d_model if base.kind == "encoder" else base.config["d_model"]
        training = sizes.training_arguments(size, hardware, width, training) | training
    if "max_steps" in training:
        stages = share_steps(stages, training.pop("max_steps"))
    if joint or stages[-1].joint:
        settings = JointSettings(**{"pair": joint.get("pair") or joint_pair(data, words), **joint})
        joint = dataclasses.asdict(settings)
        if planned and "iteration_sentences" not in recipe.joint and settings.iterations:
            # Translate no more than an M-step has time to read.
            tokens = (
                likely * stages[-1].steps * settings.batch_tokens * hardware.processes / settings.iterations
            )
            joint["iteration_sentences"] = math.ceil(tokens / sentence_words / settings.k)
    model = model if base else dataclasses.asdict(ModelSettings(**model))
    evaluation = dataclasses.asdict(EvaluationSettings(**recipe.evaluation))
    return Recipe(
        data,
        method,
        recipe.round_tokens,
        model,
        training,
        stages,
        joint,
        evaluation,
        dataclasses.asdict(pretrained) if pretrained else {},
        recipe.time_budget,
    )
