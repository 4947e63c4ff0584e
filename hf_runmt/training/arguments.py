"""The trainer's settings."""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from transformers import Seq2SeqTrainingArguments

from hf_runmt.model.errors import UserError

DEFAULT_SEED = 42  # as in Transformers
Arguments = dict[str, Any]  # some fields of `RunmtTrainingArguments`

_UNSUPPORTED = {
    "fsdp": "FSDP",
    "deepspeed": "DeepSpeed",
    "megatron_lm": "Megatron-LM",
    "parallelism_config": "Tensor, context or sharded parallelism",
}


def refuse_unsupported_launch(args: object = None) -> None:
    """Refuse a split model, from `args` or `accelerate launch`'s environment. Decoding needs it whole."""
    for key, name in _UNSUPPORTED.items():
        if getattr(args, key, None) or os.environ.get(f"ACCELERATE_USE_{key.upper()}", "").lower() == "true":
            raise UserError(f"{name} is not supported. Launch several processes with DDP.")


def _setting(default: Any, text: str) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass
class RunmtTrainingArguments(Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments`, with the length of training given as `max_steps`.

    Batch sizes belong to the objectives, so the `per_device_*_batch_size` fields are not used.
    """

    update: Literal["summed", "sequential"] = _setting(
        "summed", "Sum a round's objectives into one step, or take a step for each, as Li et al. do."
    )
    pooled_rounds: int = _setting(1, "Rounds that share one decode, made with the weights at their start.")
    muon: bool = _setting(False, "Update the layers' matrices by Muon, and the rest by AdamW.")
    shared_spelling: bool = _setting(False, "With muon, let tokens that are spelt alike learn together.")
    softmax_tokens: int = _setting(
        0, "Score about this many tokens in the loss, drawn by frequency. At 0, sampled_softmax decides."
    )
    mixed_lengths: bool = _setting(False, "Put pairs of any length in a batch. Only our own model gains.")
    variants: bool = _setting(
        False, "Rewrite some pairs, so that our own model learns to copy names and numbers."
    )
    recombine: bool = _setting(
        False, "Make new pairs from the phrases of the real ones, and of any word list."
    )
    guide_attention: bool = _setting(False, "Teach our own model to attend to the words that it translates.")
    metric_for_best_model: str | None = _setting(None, "A key of the validation scores; `score` by default.")

    def __post_init__(self) -> None:
        if self.update not in ("summed", "sequential"):
            raise UserError(f"update must be summed or sequential, not {self.update!r}.")
        if self.max_steps < 1:
            reason = "Objectives read several corpora, so there are no epochs."
            raise UserError(f"Set max_steps to 1 or more. {reason}")
        if not (self.learning_rate >= 0 and 0 <= self.label_smoothing_factor < 1):
            raise UserError("learning_rate must be 0 or more, and label_smoothing_factor from 0 to below 1.")
        lowest_seed = min(self.seed, self.data_seed or 0)
        if min(self.gradient_accumulation_steps, self.pooled_rounds) < 1 or lowest_seed < 0:
            raise UserError("gradient_accumulation_steps and pooled_rounds start at 1, and seeds at 0.")
        if self.softmax_tokens < 0:
            raise UserError(f"softmax_tokens must be 0 or more, not {self.softmax_tokens}.")
        if self.shared_spelling and not self.muon:
            raise UserError("shared_spelling needs muon. Set both to true, or both to false.")
        refuse_unsupported_launch(self)
        if self.load_best_model_at_end and self.metric_for_best_model is None:
            self.metric_for_best_model = "score"
        super().__post_init__()
        if self.muon and self.optim not in ("adamw_torch", "adamw_torch_fused"):
            raise UserError("muon goes with AdamW alone. For another optim, set muon to false.")
