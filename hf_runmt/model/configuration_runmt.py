"""The model's shape, and the settings that shape its output."""

from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedConfig

from .errors import UserError

# Version 2 differs only in lacking `rotary_positions` and `beam_repetition_penalty`. Version 1 also lacks
# `slots`, the digits, `habits` and `case_marks`.
FORMAT_VERSION = 3


class RunmtConfig(PreTrainedConfig):
    """One encoder and one decoder for every language, over a joint vocabulary.

    Args:
        languages: Language codes, in the order of the language embeddings.
        pre_norm: Normalise before each sublayer. `False` gives XLM's post-norm shape.
        rotary_positions: Also tell self-attention how far apart tokens are.
        max_position_embeddings: The longest sentence in tokens, `</s>` included.
        length_ratio, length_slack: Output stops at `length_ratio` x source tokens + `length_slack`.
        beam_repetition_penalty: In beam search, multiplies the log-probability of each repeated token.
        use_vocabulary_mask: Keep output to the target language's tokens, names and numbers.
        sampled_softmax: The share of other languages' tokens that our trainers' loss draws at each step.
        trained_length: The 99th percentile of training lines, in tokens. `Translator` splits longer ones.
        directions: The `[source, target]` pairs that the model was trained to translate.
        masked_languages: The languages in which the encoder was trained to fill in masked text.
        slots: Whether it was trained to copy the tokens that stand for names and numbers.
        digit_ids, numeral_ids: The mask allows the first kind of token only if the source has the second.
    """

    model_type = "runmt"
    attribute_map = {"hidden_size": "d_model", "num_hidden_layers": "decoder_layers"}  # noqa: RUF012
    _auto_class = "AutoConfig"

    def __init__(
        self,
        vocab_size: int = 8192,
        languages: Sequence[str] = ("en",),
        d_model: int = 256,
        ffn_dim: int = 1024,
        encoder_layers: int = 3,
        decoder_layers: int = 3,
        num_attention_heads: int = 4,
        activation_function: str = "gelu",
        pre_norm: bool = True,
        layer_norm_eps: float = 1e-5,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        max_position_embeddings: int = 256,
        length_ratio: float = 2.0,
        length_slack: int = 10,
        use_vocabulary_mask: bool = True,
        sampled_softmax: float = 1.0,
        trained_length: int | None = None,
        directions: Sequence[Sequence[str]] = (),
        masked_languages: Sequence[str] = (),
        slots: bool = False,
        digit_ids: Sequence[int] = (),
        numeral_ids: Sequence[int] = (),
        rotary_positions: bool = False,
        beam_repetition_penalty: float = 1.0,
        format_version: int = FORMAT_VERSION,
        **kwargs: Any,
    ) -> None:
        if format_version > FORMAT_VERSION:
            raise UserError(f"This checkpoint has format {format_version}. Upgrade hf_runmt to open it.")
        self.vocab_size = vocab_size
        self.languages = list(languages)
        self.d_model = d_model
        self.ffn_dim = ffn_dim
        self.encoder_layers = encoder_layers
        self.decoder_layers = decoder_layers
        self.num_attention_heads = num_attention_heads
        self.activation_function = activation_function
        self.pre_norm = pre_norm
        self.rotary_positions = rotary_positions
        self.layer_norm_eps = layer_norm_eps
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.max_position_embeddings = max_position_embeddings
        self.length_ratio = length_ratio
        self.length_slack = length_slack
        self.beam_repetition_penalty = beam_repetition_penalty
        self.use_vocabulary_mask = use_vocabulary_mask
        self.sampled_softmax = sampled_softmax
        self.trained_length = trained_length
        self.directions = [list(direction) for direction in directions]
        self.masked_languages = list(masked_languages)
        self.slots, self.digit_ids, self.numeral_ids = slots, list(digit_ids), list(numeral_ids)
        self.format_version = format_version
        tokens = {"pad_token_id": 0, "bos_token_id": 1, "decoder_start_token_id": 1, "eos_token_id": 2}
        tokens["mask_token_id"] = 3
        super().__init__(**{**tokens, "is_encoder_decoder": True, "tie_word_embeddings": True, **kwargs})
        # A class records only one Auto class by itself. AutoModel gives the whole translator too.
        recorded = getattr(self, "auto_map", None) or {}
        self.auto_map = {"AutoModel": "modeling_runmt.RunmtForConditionalGeneration", **recorded}
