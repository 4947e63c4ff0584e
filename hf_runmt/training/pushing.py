"""Gives the trainers the card and the upload of `hf-runmt publish`."""

import copy
from pathlib import Path
from typing import Any

from transformers import Seq2SeqTrainer

from hf_runmt.backbones.lora import merged
from hf_runmt.formats import CARD
from hf_runmt.publishing.cards import Training, model_card
from hf_runmt.publishing.hub import staged, upload
from hf_runmt.translator import Translator


class PublishingTrainer(Seq2SeqTrainer):
    """A trainer that uploads the model alone. The parent would make its whole output folder public."""

    def describe_training(self) -> Training:
        raise NotImplementedError

    def create_model_card(self, *_: Any, **__: Any) -> None:
        if self.is_world_process_zero():
            card = model_card(Translator(self.model, self.processing_class), self.describe_training())
            card.save(Path(self.args.output_dir) / CARD)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **_: Any,
    ) -> Any:
        """Upload the model, with any adapters merged, its tokenizer, its code and its card. It always blocks.

        A new repository is private unless `private` or `hub_private_repo` is false.
        """
        if not self.is_world_process_zero():
            return None
        args = self.args
        repo = args.hub_model_id or Path(args.output_dir).absolute().name
        private = (args.hub_private_repo if private is None else private) is not False
        model = merged(copy.deepcopy(self.model)) if hasattr(self.model, "peft_config") else self.model
        translator, token = Translator(model, self.processing_class), token or args.hub_token
        with staged(translator, model_card(translator, self.describe_training()), repo) as stage:
            return upload(stage, repo, private, token, commit_message, revision or args.hub_revision)

    def init_hf_repo(self, *_: Any, **__: Any) -> None:
        """The repository is made by the first push."""
        self.push_in_progress = None

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            self.push_to_hub(f"Training in progress, step {self.state.global_step}")
