"""What the user is told about a plan."""

import shlex
from collections.abc import Mapping

from hf_runmt.backbones.native.creation import ModelSettings
from hf_runmt.config.recipe import FILE_KEYS, Recipe
from hf_runmt.planning.sizes import Hardware
from hf_runmt.text.sources import as_given, describe

NLLB = "facebook/nllb-200-distilled-600M"


def pretrained_advice(recipe: Recipe, words: Mapping[str, int], hardware: Hardware) -> str | None:
    """For the commonest case in which a pretrained model is worth trying."""
    if not hardware.accelerated or recipe.pretrained or not recipe.joint or sum(words.values()) > 2e7:
        return None
    data = recipe.data
    flags = [
        word
        for key in FILE_KEYS
        for files in getattr(data, key)
        for word in (f"--{key}", *(f"{language}={path}" for language, path in as_given(files).items()))
    ]
    flags += [] if data.encoding == "utf-8" else ["--encoding", data.encoding]
    command = ["hf-runmt", "train", *flags, "--init", NLLB, "--lora_rank", "16", "--round_tokens", "2000"]
    return (
        "With this little text and a GPU, starting from NLLB is worth trying. Its licence, CC BY-NC 4.0, "
        f"allows no commercial use:\n  {shlex.join(command)} --output_dir NEW_DIR"
    )


def describe_plan(recipe: Recipe) -> str:
    if recipe.pretrained:
        rank = recipe.pretrained["lora_rank"]
        start = f"from {' and '.join(recipe.pretrained['init'])}" + (
            f", with LoRA of rank {rank}" if rank else ""
        )
        if "encoder_layers" in recipe.model:
            start += (
                f", {recipe.model['encoder_layers']} + {recipe.model.get('decoder_layers', 'all')} layers"
            )
    else:
        model = ModelSettings(**recipe.model)
        start = (
            f"width {model.d_model}, {model.encoder_layers} + {model.decoder_layers} layers, "
            f"up to {recipe.data.vocab_size:,} tokens"
        )
    lines = [f"Plan: {recipe.method or 'the recipe'} for {', '.join(recipe.data.languages)}; {start}."]
    most = "up to " if recipe.time_budget else ""
    for number, stage in enumerate(recipe.stages, 1):
        names = list(dict.fromkeys(objective.name for objective in stage.objectives))
        if stage.joint:
            pair, iterations = "-".join(recipe.joint["pair"]), recipe.joint["iterations"]
            names.insert(0, f"weighted {pair} pairs in up to {iterations} iterations")
        lines.append(f"  {number}. {stage.name}: {most}{stage.steps:,} steps of {', '.join(names)}")
    if recipe.time_budget:
        lines.append(f"  The schedule follows the clock, so as to end within {recipe.time_budget}.")
    read = [set(objective.reads) for stage in recipe.stages for objective in stage.objectives]
    read += [{language} for language in recipe.joint.get("pair", ())]
    for files in recipe.data.training:
        if not any(languages <= set(files) for languages in read):
            lines.append(f"  No objective reads {describe(files)}, so it shapes only the vocabulary.")
    return "\n".join(lines)
