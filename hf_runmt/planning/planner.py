"""Fills in what a recipe leaves open."""

import math
from dataclasses import replace

from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.config.recipe import Recipe
from hf_runmt.data.survey import Survey
from hf_runmt.data.vocabulary import default_vocab_size
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import Generating
from hf_runmt.planning import few_pairs, sizes
from hf_runmt.planning.plans import Plan
from hf_runmt.planning.schedules import Links, joint_stages, method_stages, share_steps
from hf_runmt.planning.sizes import Hardware, Size
from hf_runmt.training.joint.stage import JointSettings, JointStage
from hf_runmt.training.stages import Stage

# With this many words in every language, and a GPU, MLM pretraining replaces the lexicon, as in the papers.
MLM_WORDS = 100_000_000
FROM_PAIRS = "supervised", "joint"  # the methods that learn mostly from stored pairs
HEADROOM = 3  # With a time budget, a plan has steps for a machine this many times quicker than guessed.
# The rounds that share a decode (measured in docs/performance.md), and later stages' share of the first rate.
POOLED_ROUNDS, LATER_RATE = 4, 0.43


def plan(recipe: Recipe, survey: Survey, hardware: Hardware) -> Plan:
    """The whole plan for `recipe`, or the error that it would otherwise meet once training had begun."""
    if recipe.method == "supervised" and recipe.data.parallel:  # It will not read the plain text.
        survey = replace(survey, corpora=survey.corpora[: len(recipe.data.parallel)])
    base, words = recipe.pretrained.base, survey.words
    if base and (fixed := [key for key in recipe.model if key not in base.changeable]):
        raise UserError(f"{fixed[0]} cannot be changed in {base.name}. Leave it out.")
    # A recipe with its own stages has its own model too, which no time budget makes smaller.
    size = sizes.size_for(words.total(), None if recipe.stages else recipe.seconds, hardware)
    vocabulary = recipe.data.vocab_size or min(default_vocab_size(words.total(), len(words)), size.vocabulary)
    recipe = replace(recipe, data=replace(recipe.data, vocab_size=vocabulary))
    size, links = replace(size, vocabulary=vocabulary), Links.of(recipe, survey)
    if recipe.stages:
        planned = _with_given_stages(recipe, size, links, survey, hardware)
    else:
        planned = _with_new_stages(recipe, size, links, survey, hardware)
    training = {key: value for key, value in planned.training.items() if key != "max_steps"}
    return replace(planned, training=training).checked()


def _refuse_joint_settings(recipe: Recipe, instead: str) -> None:
    if recipe.joint:
        raise UserError(f"{next(iter(recipe.joint))} is a setting of joint EM, and {instead}. Leave it out.")


def _with_given_stages(recipe: Recipe, size: Size, links: Links, survey: Survey, hardware: Hardware) -> Plan:
    """Only the learning rate and joint EM's languages are planned."""
    base, joint, stages, training = recipe.pretrained.base, JointSettings(), recipe.stages, recipe.training
    if any(isinstance(stage, JointStage) for stage in stages):
        joint = JointSettings(recipe.joint.get("pair") or links.joint_pair(survey.words))
    else:
        _refuse_joint_settings(recipe, "no stage is marked `joint: true`")
    shape = base.shape() if base else ModelSettings()
    if any("learning_rate" not in training | stage.training for stage in stages):
        rate = sizes.fitted(size, recipe.model.over(shape), recipe.pretrained, hardware).learning_rate
        training = {"learning_rate": rate, "warmup_steps": sizes.WARMUP} | training
    stages = share_steps(stages, training["max_steps"]) if "max_steps" in training else stages
    return Plan.of(replace(recipe, stages=stages, training=training), shape, joint)


def _with_new_stages(recipe: Recipe, size: Size, links: Links, survey: Survey, hardware: Hardware) -> Plan:
    base, words, given = recipe.pretrained.base, survey.words, recipe.training
    method = recipe.method or ("joint" if recipe.pretrained.one_way else links.method)
    if method != "joint":
        _refuse_joint_settings(recipe, f"the method here is {method}")

    def shape_with(dropout: float) -> ModelSettings:
        if base:
            return base.planned_shape(dropout, hardware.accelerated)
        shape = sizes.shape(size, recipe.model.get("d_model", size.width), dropout)
        return replace(shape, rotary_positions=recipe.model.over(shape).can_rotate)

    size = sizes.fitted(size, recipe.model.over(shape_with(0)), recipe.pretrained, hardware)
    size = replace(size, round_tokens=recipe.round_tokens or size.round_tokens)
    rewrites = (not base or base.becomes_native) and not (recipe.data.whole_words or recipe.data.moses)
    # Several small corpora that share a language are learned mostly as one would be.
    several = method == "runmt" and links.connected and not links.plain
    few = (several or method in FROM_PAIRS) and rewrites and not base and few_pairs.suits(survey)
    from_pairs = few or method in FROM_PAIRS
    steps, affordable = sizes.steps_for(from_pairs, words.total(), size, hardware), math.inf
    if few and not (recipe.round_tokens or hardware.accelerated):
        size, steps = few_pairs.finer(size, steps)
    if seconds := recipe.seconds:  # More time buys more steps, but stored pairs are soon learned by heart.
        affordable = sizes.steps_within(seconds, size, hardware)
        steps = min(HEADROOM * affordable, steps * (3 if from_pairs else 20))
        open_choice = not (recipe.method or recipe.joint or "max_steps" in given or links.unpaired)
        if (
            few
            and open_choice
            and not few_pairs.time_to_spare(survey, affordable * size.step_tokens(hardware))
        ):
            method = "supervised"
    steps = given.get("max_steps", steps)
    likely_steps = min(steps, affordable)
    tokens = likely_steps * size.step_tokens(hardware)
    # A model that translates every language already has no use for a lexicon.
    fluent, joint = bool(base and all(map(base.knows, recipe.data.languages))), JointSettings()
    if method == "joint":
        pair = recipe.joint.get("pair") or links.joint_pair(words)
        joint = JointSettings(pair, separate_models=recipe.pretrained.one_way)
        hurried = few and affordable < few_pairs.HURRIED_STEPS and "max_steps" not in given
        joint = recipe.joint.over(few_pairs.in_a_hurry(joint, recipe.joint.get("k", 1)) if hurried else joint)
        stages, batch_tokens = joint_stages(links, joint, size, fluent, hurried)
        stages = share_steps(stages, steps)
        joint = recipe.joint.over(replace(joint, batch_tokens=batch_tokens))
        if joint.iterations:  # Translate no more than an M-step has time to read.
            read = likely_steps / steps * stages[-1].steps * joint.batch_tokens * hardware.processes
            read *= (1 - joint.real_share) / few_pairs.HURRIED_READINGS if hurried else 1
            sentences = math.ceil(read / joint.iterations / survey.sentence_words / joint.k)
            joint = replace(joint, iteration_sentences=sentences)
    else:  # MLM needs much text in every language, and the time to read it in half of the run.
        much_text = hardware.accelerated and min(tokens / 2 / len(words), *words.values()) >= MLM_WORDS
        pretrain = much_text and not (base or recipe.data.dictionary)
        stages = share_steps(method_stages(method, links, size, pretrain, few), steps)
    if fluent:
        stages[0] = replace(stages[0], name="adapting", answers="model")
    stages = [_tuned(stage, stage is stages[0], size, recipe) for stage in stages]
    training = sizes.training_arguments(size, likely_steps, base, hardware, given) | given
    training = ({"variants": True} if rewrites else {}) | training
    if from_pairs and not (base or hardware.accelerated or "sampled_softmax" in recipe.model):
        training = {"softmax_tokens": sizes.SOFTMAX_TOKENS} | training
    shape = shape_with(sizes.dropout_for(from_pairs, words, tokens, hardware))
    if few:
        shape, training = few_pairs.settings(
            shape, training, survey, tokens / (2 if method == "joint" else 1)
        )
    return Plan.of(replace(recipe, method=method, stages=stages, training=training), shape, joint)


def _tuned(stage: Stage, first: bool, size: Size, recipe: Recipe) -> Stage:
    """A planned stage with the training arguments that suit it, but for those that the recipe sets."""
    training = {} if first else {"learning_rate": round(size.learning_rate * LATER_RATE, 6)}
    if stage.answers == "model" and any(isinstance(each, Generating) for each in stage.objectives):
        training["pooled_rounds"] = POOLED_ROUNDS
    return replace(stage, training={key: training[key] for key in training if key not in recipe.training})
