"""The encoder-decoder."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import Seq2SeqLMOutput

from .attention import PackedContext, PaddedContext
from .configuration_runmt import RunmtConfig
from .constraints import Agreement, agree, in_names
from .errors import UserError
from .generation import RunmtGenerationMixin
from .layers import Stack
from .loss import IGNORED, guidance_loss, projected_cross_entropy
from .packing import Packing, unpacked
from .sampling import Sampler

# Transformers renamed this field, and the matching keyword, within the versions that we support.
CACHE = "cache" if "cache" in Seq2SeqLMOutput.__dataclass_fields__ else "past_key_values"


@dataclasses.dataclass
class Tokens:
    """Padded sentences. `ids` and `mask` are [rows, length]; the others broadcast to that."""

    ids: Tensor
    mask: Tensor
    positions: Tensor
    languages: Tensor

    def flat(self) -> Tensor:
        """The ids, positions and languages [3, real tokens]."""
        return torch.stack(torch.broadcast_tensors(self.ids, self.positions, self.languages))[:, self.mask]


@dataclasses.dataclass
class Block:
    """One training batch, on the CPU. Without a `target`, the encoder itself predicts the labels."""

    source: Tokens
    target: Tokens | None
    labels: Tensor  # [rows, length], IGNORED where nothing is predicted
    weights: Tensor  # [rows]
    scale: float  # of this block's summed loss in the total
    smoothing: float
    partners: Tensor | None = None  # See `guidance_loss`.


class RunmtForConditionalGeneration(PreTrainedModel, RunmtGenerationMixin):
    """A multilingual translator with language embeddings and a tied output layer."""

    config_class = RunmtConfig
    base_model_prefix = "runmt"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["Layer"]  # noqa: RUF012
    _input_embed_layer = "embeddings"
    _auto_class = "AutoModelForSeq2SeqLM"
    accepts_loss_kwargs = False

    def __init__(self, config: RunmtConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.d_model)
        self.encoder = Stack(config, is_decoder=False)
        self.decoder = Stack(config, is_decoder=True)
        self.output_bias = nn.Parameter(torch.zeros(config.vocab_size))
        # The vocabulary mask: each language's tokens, and what is needed to find names in a source.
        by_language = len(config.languages), config.vocab_size
        self.language_tokens = nn.Buffer(torch.ones(by_language, dtype=torch.bool))
        self.continues_word = nn.Buffer(torch.zeros(config.vocab_size, dtype=torch.bool))
        self.marks_name = nn.Buffer(torch.zeros(config.vocab_size, dtype=torch.bool))
        # The tokens that are typical of another language. Only diagnostics read this.
        self.foreign_tokens = nn.Buffer(torch.zeros_like(self.language_tokens))
        self.post_init()

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        width = self.config.d_model
        # The scales are rules of thumb: a token's embedding has length about 1, and a language's half that.
        if isinstance(module, nn.Linear):
            init.normal_(module.weight, std=(3 * module.in_features) ** -0.5)
            init.zeros_(module.bias)
        elif isinstance(module, nn.LayerNorm):
            init.ones_(module.weight)
            init.zeros_(module.bias)
        elif module in (self.encoder.positions, self.decoder.positions):
            # Positions are learned, but start as sinusoids so that neighbours begin alike.
            frequencies = torch.logspace(0, -2, width // 2)  # 1 to 0.01 radians a position
            angles = torch.arange(self.config.max_position_embeddings)[:, None] * frequencies
            init.copy_(module.weight, torch.cat([angles.sin(), angles.cos()], 1) * width**-0.5)
        elif module is self.embeddings:
            init.normal_(module.weight, std=width**-0.5)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.5 * width**-0.5)

    def copy_encoder_to_decoder(self) -> None:
        """Start the decoder from a pretrained encoder, as XLM does. Source attention is left as it is."""
        self.decoder.load_state_dict(self.encoder.state_dict(), strict=False)

    def real_tokens(self, ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        return ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()

    def allowed_tokens(
        self, ids: Tensor, real: Tensor, targets: Tensor, masked: bool | None = None
    ) -> Tensor:
        """Which tokens [rows, vocabulary] may be written in each target language, given these sources."""
        if self.config.use_vocabulary_mask if masked is None else masked:
            allowed = self.language_tokens[targets]
            rows, at = in_names(ids, real, self.continues_word, self.marks_name).nonzero(as_tuple=True)
            allowed[rows, ids[rows, at]] = True
            if digits := self.config.digit_ids:
                allowed[:, digits] &= torch.isin(ids, ids.new_tensor(self.config.numeral_ids)).any(
                    1, keepdim=True
                )
        else:
            allowed = self.language_tokens.new_ones(len(ids), self.config.vocab_size)
        allowed[:, [self.config.pad_token_id, self.config.bos_token_id, self.config.mask_token_id]] = False
        allowed[:, self.config.eos_token_id] = True
        return allowed

    def run_packed(self, sources: Sequence[Tokens], targets: Sequence[Tokens] = ()) -> Tensor:
        """The last states [tokens, width] of any `targets`, or else of the `sources`. Spare ones follow."""
        return self._run_packed(sources, targets)[0]

    def _run_packed(
        self, sources: Sequence[Tokens], targets: Sequence[Tokens]
    ) -> tuple[Tensor, PackedContext]:
        sides, table = [side for side in (sources, targets) if side], self.embeddings.weight
        packings = Packing.of([torch.cat([block.mask.sum(1) for block in side]) for side in sides], table)
        flat = [
            F.pad(torch.cat([block.flat() for block in blocks], 1), (0, packing.size - packing.count))
            for blocks, packing in zip(sides, packings, strict=True)
        ]
        ids, *places = torch.cat(flat, 1).to(table.device, non_blocking=True)
        # Each look-up in the table has a gradient as large as the table, so both sides share one.
        inputs = (
            each.split([packing.size for packing in packings]) for each in (self.embeddings(ids), *places)
        )
        source = None
        for packing, stack, *given in zip(packings, (self.encoder, self.decoder), *inputs, strict=False):
            context = PackedContext(packing, self.config.attention_dropout * self.training, source)
            states = stack(*given, context)
            source = states, packing
        return states, context

    def encode(self, ids: Tensor, mask: Tensor, languages: Tensor) -> Tensor:
        """Encoder states [rows, length, width]."""
        positions = (mask.cumsum(1) - 1).clamp_(min=0)
        longest, most = int(positions.max()) + 1, self.config.max_position_embeddings
        if longest > most:
            remedy = "Split it, or use hf_runmt.Translator, which does."
            raise UserError(f"A sentence has {longest} tokens, and the model takes {most}. {remedy}")
        return unpacked(self.run_packed([Tokens(ids, mask, positions, languages[:, None])]), mask)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        src_lang_ids: Tensor | None = None,
        tgt_lang_ids: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        labels: Tensor | None = None,
        encoder_outputs: Any = None,
        source_mask: Tensor | None = None,
        allowed: Tensor | None = None,
        agreement: Agreement = "probabilities",
        cache: Any = None,
        past_key_values: Any = None,
        use_cache: bool | None = None,
        blocks: Sequence[Block] | None = None,
        sampler: Sampler | None = None,
        **_: Any,
    ) -> Any:
        """Logits for `decoder_input_ids` or `labels`, and with `labels` their mean cross-entropy.

        `generate` passes `encoder_outputs` [rows, sources, length, width] with their `source_mask`,
        and the `allowed` tokens [rows, vocabulary]. The logits of several sources are their agreement.
        The trainers pass only `blocks` and any `sampler`, and get `block_losses`.
        """
        if blocks is not None:
            return self.block_losses(blocks, sampler)
        if decoder_input_ids is None and labels is not None:
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        if decoder_input_ids is None or tgt_lang_ids is None:
            raise UserError("Tokenize with text_target= and tgt_lang= to score a pair, or call generate.")
        if source_mask is None and input_ids is not None:
            source_mask = self.real_tokens(input_ids, attention_mask)
        if encoder_outputs is not None:
            states = encoder_outputs[0]
        elif input_ids is not None and src_lang_ids is not None and source_mask is not None:
            states = self.encode(input_ids, source_mask, src_lang_ids)
        else:
            raise UserError("The model needs input_ids and src_lang_ids. The tokenizer returns both.")
        if source_mask is None:
            source_mask = self.real_tokens(states.new_full(states.shape[:-1], -1), attention_mask)
        cache = past_key_values if cache is None else cache
        if cache is None and use_cache:
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        logits = self._decode(decoder_input_ids, tgt_lang_ids, states, source_mask, cache)
        if allowed is not None:
            logits = logits.masked_fill(~allowed[:, None, None], -math.inf)
        logits = logits[:, :, 0] if logits.shape[2] == 1 else agree(logits.float().log_softmax(-1), agreement)
        loss = None if labels is None else F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        return Seq2SeqLMOutput(loss=loss, logits=logits, encoder_last_hidden_state=states, **{CACHE: cache})

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        shifted = F.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == IGNORED, self.config.pad_token_id)

    def _decode(self, ids: Tensor, languages: Tensor, states: Tensor, mask: Tensor, cache: Any) -> Tensor:
        """Logits [rows, length, sources, vocabulary]."""
        rows, length = ids.shape
        states, mask = states.flatten(0, -3), mask.flatten(0, -2)
        sources = len(states) // rows
        positions = torch.arange(length, device=ids.device) + (0 if cache is None else cache.get_seq_length())
        context = PaddedContext(states, mask, positions, self.config.attention_dropout * self.training, cache)
        embedded = self.embeddings(ids.repeat_interleave(sources, 0))
        hidden = self.decoder(embedded, positions, languages.repeat_interleave(sources)[:, None], context)
        logits = F.linear(hidden, self.embeddings.weight, self.output_bias)
        return logits.unflatten(0, (rows, sources)).transpose(1, 2)

    def block_losses(self, blocks: Sequence[Block], sampler: Sampler | None = None) -> tuple[Tensor, Tensor]:
        """The scaled total to train on, and each block's weighted sum of token losses."""
        translated = [index for index, block in enumerate(blocks) if block.target is not None]
        masked = [index for index, block in enumerate(blocks) if block.target is None]
        runs = (self._predicting([blocks[i] for i in kind]) for kind in (translated, masked) if kind)
        states, guidance = zip(*runs, strict=True)
        labels, languages, weights, owners = [], [], [], []
        for index in translated + masked:
            block = blocks[index]
            predicted = block.labels != IGNORED
            labels.append(block.labels[predicted])
            languages.append((block.target or block.source).languages.expand_as(predicted)[predicted])
            weights.append(block.weights[:, None].expand_as(predicted)[predicted])
            owners.append(torch.full_like(labels[-1], index))
        label, language, weight, owner = map(torch.cat, (labels, languages, weights, owners))
        scale, smoothing = weight.new_tensor([[block.scale, block.smoothing] for block in blocks])[owner].T
        matrix, bias = self.embeddings.weight, self.output_bias
        if sampler is None and self.config.sampled_softmax < 1:
            sampler = Sampler.of_others(self.language_tokens, self.config.sampled_softmax)
        drawn = sampler.parts(label, language) if sampler else ()
        parts = [[each.to(bias.device, non_blocking=True) for each in part] for part in drawn]
        label, smoothing, scaled, weight, owner = (
            each.to(bias.device, non_blocking=True)
            for each in (label, smoothing, weight * scale, weight, owner)
        )
        total, losses = projected_cross_entropy(
            torch.cat(states), matrix, bias, label, smoothing, scaled, parts
        )
        return sum(guidance, total), weight.new_zeros(len(blocks)).index_add_(0, owner, losses * weight)

    def predicting_states(self, blocks: Sequence[Block]) -> Tensor:
        """The last states [labels, width] at the positions that have a label."""
        return self._predicting(blocks)[0]

    def _predicting(self, blocks: Sequence[Block]) -> tuple[Tensor, Tensor | float]:
        """Those states, and the loss that guides attention in the blocks that have `partners`."""
        targets = [block.target for block in blocks if block.target is not None]
        states, context = self._run_packed([block.source for block in blocks], targets)
        labels = torch.cat([block.labels[(block.target or block.source).mask] for block in blocks])
        if (predicted := labels != IGNORED).all():
            states = states[: len(predicted)]
        else:
            states = states.index_select(
                0, predicted.nonzero().squeeze(1).to(states.device, non_blocking=True)
            )
        return states, _guidance(blocks, *context.latest) if targets else 0.0


def _guidance(blocks: Sequence[Block], queries: Tensor, keys: Tensor) -> Tensor | float:
    """The `guidance_loss` of the blocks that have `partners`, from one head's vectors of all their tokens."""
    total: Tensor | float = 0.0
    read = written = 0  # where a block's tokens start
    for block in blocks:
        assert block.target is not None
        if block.partners is not None:
            weights = block.scale * block.weights[:, None] * block.target.mask
            given = block.source.mask, block.target.mask, block.partners, weights
            visible, real, partners, weights = (each.to(keys.device, non_blocking=True) for each in given)
            sides = unpacked(queries[written:], real), unpacked(keys[read:], visible)
            total += guidance_loss(*sides, visible, partners, weights)
        read, written = read + int(block.source.mask.sum()), written + int(block.target.mask.sum())
    return total
