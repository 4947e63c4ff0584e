"""What the user is told about a plan."""

import shlex

from hf_runmt.formats import FILE_KEYS
from hf_runmt.planning.plans import Plan
from hf_runmt.planning.sizes import Hardware
from hf_runmt.text.sources import as_given, describe
from hf_runmt.training.joint.stage import JointStage

NLLB = "facebook/nllb-200-distilled-600M"


def pretrained_advice(plan: Plan, words: int, hardware: Hardware) -> str | None:
    """A command that starts from NLLB, for a joint run with little text and a GPU."""
    if not hardware.accelerated or plan.pretrained.init or not plan.joint or words > 2e7:
        return None
    command, encoding = ["hf-runmt", "train"], plan.data.encoding
    for key in FILE_KEYS:
        for files in getattr(plan.data, key):
            command += [f"--{key}", *(f"{language}={path}" for language, path in as_given(files).items())]
    for entry in [encoding] if isinstance(encoding, str) else encoding:
        command += ["--encoding", entry] * (entry != "utf-8")
    command += ["--init", NLLB, "--lora_rank", "16", "--round_tokens", "2000"]
    return (
        "With this little text and a GPU, starting from NLLB is worth trying. Its licence, CC BY-NC 4.0, "
        f"allows no commercial use:\n  {shlex.join(command)} --output_dir NEW_DIR"
    )


def describe_plan(plan: Plan) -> str:
    model, init, rank = plan.model, plan.pretrained.init, plan.pretrained.lora_rank
    start = f"from {' and '.join(init)}" if init else f"up to {plan.data.vocab_size:,} tokens"
    start += f", with LoRA of rank {rank}" if rank else ""
    shape = f"width {model.d_model}, {model.encoder_layers} + {model.decoder_layers} layers"
    lines = [f"Plan: {plan.method or 'the recipe'} for {', '.join(plan.data.languages)}; {shape}, {start}."]
    read = [set(objective.reads) for stage in plan.stages for objective in stage.objectives]
    for number, stage in enumerate(plan.stages, 1):
        names = list(dict.fromkeys(objective.name for objective in stage.objectives))
        if isinstance(stage, JointStage):
            pair, iterations = stage.settings.pair, stage.settings.iterations
            names.insert(0, f"weighted {'-'.join(pair)} pairs in up to {iterations} iterations")
            read += [{language} for language in pair]
        steps = f"{'up to ' if plan.time_budget else ''}{stage.steps:,} steps"
        lines.append(f"  {number}. {stage.name}: {steps} of {', '.join(names) or stage.kind}")
    if plan.time_budget:
        lines.append(f"  The schedule follows the clock, so as to end within {plan.time_budget}.")
    for files in plan.data.training:
        if not any(languages <= set(files) for languages in read):
            lines.append(f"  No objective reads {describe(files)}, so it shapes only the vocabulary.")
    if plan.method == "supervised" and plan.data.mono:
        lines.append(
            "  --method joint would translate the plain text too, which pays only with time to spare."
        )
    return "\n".join(lines)
