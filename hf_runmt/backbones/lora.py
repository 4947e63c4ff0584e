"""Low-rank adapters, through peft."""

import importlib.util
from typing import Any

from hf_runmt.model.errors import UserError

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]


def require_peft() -> None:
    if importlib.util.find_spec("peft") is None:
        raise UserError("LoRA needs peft. Install it with: pip install 'hf-runmt[lora]'")


def with_lora(model: Any, rank: int) -> Any:
    """`model` with adapters. All is frozen but those, and the embeddings of tokens that it lacked."""
    import peft

    new = getattr(model.config, "new_token_ids", None) or None
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=PROJECTIONS, trainable_token_indices=new
    )
    return peft.get_peft_model(model, config)


def merged(model: Any) -> Any:
    """`model` as a stock one, with any adapters folded into its weights."""
    return model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
