"""Languages, agreement and the model's saved output rules for the stock `generate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, GenerationMixin, LogitsProcessor, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from .constraints import Agreement, discourage_repeats, keep_only, length_limits
from .errors import UserError
from .languages import find_language
from .protected import filled


class LengthLimits(LogitsProcessor):
    """Ends each sentence at a limit of its own."""

    def __init__(self, limits: Tensor, eos_id: int) -> None:
        self.limits, self.eos_id = limits, eos_id

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        full = self.limits.repeat_interleave(len(scores) // len(self.limits)) < input_ids.shape[1]
        if full.any():
            scores = scores.clone()
            keep_only(scores, full.nonzero().squeeze(1), self.eos_id)
        return scores


class FewerRepeats(LogitsProcessor):
    """Applies `beam_repetition_penalty`. Transformers' own would also scale a greedy search's raw logits."""

    def __init__(self, penalty: float) -> None:
        self.penalty = penalty

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        discourage_repeats(scores := scores.clone(), input_ids[:, 1:], self.penalty)
        return scores


class RunmtGenerationMixin(GenerationMixin):  # Transformers looks for "GenerationMixin" in the name.
    """Gives the model a `generate` that takes languages, and several sources that must agree."""

    @torch.no_grad()
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        *,
        src_lang: str | None = None,
        tgt_lang: str | None = None,
        agree: Sequence[Mapping[str, Tensor]] = (),
        agreement: Agreement = "probabilities",
        use_vocabulary_mask: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Translate with any search that Transformers offers.

        Args:
            src_lang: Needed only without the tokenizer's `src_lang_ids`.
            tgt_lang: The language to write.
            agree: Tokenized batches of the same sentences in other languages. Every step then uses
                the mean of all the sources' predictions.
            agreement: Whether that mean is of `"probabilities"` or of `"logits"`.
            use_vocabulary_mask: Overrides the saved setting of that name.
        """
        inputs = kwargs.pop("input_ids", inputs)
        attention_mask = kwargs.pop("attention_mask", None)
        slotted, parts = kwargs.pop("slotted_ids", None), kwargs.pop("part_ids", None)
        # Slots are filled in at the end, so they do not suit a caller who follows the output token by token.
        detailed = getattr(generation_config or self.generation_config, "return_dict_in_generate", False)
        stepwise = kwargs.get("streamer") is not None or kwargs.get("return_dict_in_generate", detailed)
        fits = slotted is not None and slotted.shape[1] <= self.config.max_position_embeddings
        if fills := fits and self.config.slots and not (agree or stepwise or "decoder_input_ids" in kwargs):
            inputs, attention_mask = slotted, None
        source = self._language_ids("src_lang", src_lang, kwargs.pop("src_lang_ids", None), inputs)
        first = {"input_ids": inputs, "attention_mask": attention_mask, "src_lang_ids": source}
        target = self._language_ids("tgt_lang", tgt_lang, kwargs.pop("tgt_lang_ids", None), inputs)
        ids, mask, states = self._encode_sources([first, *([agree] if isinstance(agree, Mapping) else agree)])
        rows, sources = mask.shape[:2]
        targets = target.repeat_interleave(sources)
        allowed = self.allowed_tokens(ids.flatten(0, 1), mask.flatten(0, 1), targets, use_vocabulary_mask)
        limits = self._limits(mask.sum(-1).amax(-1) - 1, generation_config, kwargs)
        rules = [*(logits_processor or ()), LengthLimits(limits, self.config.eos_token_id)]
        beams = kwargs.get("num_beams") or getattr(generation_config, "num_beams", None)
        if (beams or self.generation_config.num_beams or 1) > 1 and self.config.beam_repetition_penalty != 1:
            rules.append(FewerRepeats(self.config.beam_repetition_penalty))
        output = super().generate(
            ids[:, 0],
            generation_config,
            LogitsProcessorList(rules),
            # A static cache takes its size from the second axis, so one source has no axis of its own.
            encoder_outputs=BaseModelOutput(last_hidden_state=states.squeeze(1) if sources == 1 else states),
            source_mask=mask,
            tgt_lang_ids=target,
            allowed=allowed.unflatten(0, (rows, sources)).any(1),
            agreement=agreement,
            **kwargs,
        )
        return self._filled(output, parts) if fills else output

    def _filled(self, output: Tensor, parts: Tensor) -> Tensor:
        """`output` with the text that each slot stands for."""
        pad, end, continues = self.config.pad_token_id, self.config.eos_token_id, self.continues_word.tolist()
        by_row = parts.repeat_interleave(len(output) // len(parts), 0).tolist()
        rows = [
            filled(row, each, continues, pad, end) for row, each in zip(output.tolist(), by_row, strict=True)
        ]
        return pad_sequence(list(map(output.new_tensor, rows)), batch_first=True, padding_value=pad)

    def _language_ids(self, name: str, code: str | None, given: Tensor | None, ids: Any) -> Tensor:
        languages = self.config.languages
        if ids is None:
            raise UserError("generate needs input_ids. Call it as model.generate(**batch, tgt_lang=...).")
        if code is not None:
            return ids.new_full((len(ids),), languages.index(find_language(code, languages)))
        if given is None:
            raise UserError(f"Pass {name}= to generate. Choose from: {', '.join(languages)}.")
        return given

    def _encode_sources(self, batches: Sequence[Mapping[str, Any]]) -> tuple[Tensor, Tensor, Tensor]:
        """Ids and mask [rows, sources, length], and states [rows, sources, length, width]."""
        counts = [len(batch["input_ids"]) for batch in batches]
        if len(set(counts)) > 1:
            raise UserError(f"Sources that must agree need the same number of sentences, not {counts}.")
        longest = max(batch["input_ids"].shape[1] for batch in batches)
        ids, masks, states = [], [], []
        for batch in batches:
            padding = (0, longest - batch["input_ids"].shape[1])
            mask = self.real_tokens(batch["input_ids"], batch.get("attention_mask"))
            ids.append(F.pad(batch["input_ids"], padding, value=self.config.pad_token_id))
            masks.append(F.pad(mask, padding))
            states.append(self.encode(ids[-1], masks[-1], batch["src_lang_ids"]))
        return torch.stack(ids, 1), torch.stack(masks, 1), torch.stack(states, 1)

    def _limits(self, lengths: Tensor, given: GenerationConfig | None, kwargs: dict[str, Any]) -> Tensor:
        """Each output's length limit: the saved one, unless the caller chose one. Sets `max_new_tokens`."""
        config, positions = self.config, self.config.max_position_embeddings
        for key in ("max_length", "max_new_tokens"):
            if kwargs.get(key) or getattr(given, key, None) or getattr(self.generation_config, key):
                return torch.full_like(lengths, positions - 1)
        limits = length_limits(lengths, config.length_ratio, config.length_slack, positions)
        kwargs["max_new_tokens"] = int(limits.max()) + 1
        return limits

    def _reorder_cache(self, cache: Any, beams: Tensor) -> Any:
        """Reorder each beam's cache rows, one for each source. Source caches are alike in all beams."""
        sources = len(cache.self_attention_cache.layers[0].keys) // len(beams)
        rows = beams[:, None] * sources + torch.arange(sources, device=beams.device)
        cache.self_attention_cache.reorder_cache(rows.flatten())
        return cache
