"""Marian (OPUS-MT): one direction, with a tokenizer for each side."""

from hf_runmt.backbones.stock import Frame, StockBackbone
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language


class MarianBackbone(StockBackbone):
    def _frames_by_language(self) -> dict[str, Frame]:
        tokenizer = self.tokenizer
        if not (tokenizer.source_lang and tokenizer.target_lang) or tokenizer.separate_vocabs:
            raise UserError("A Marian tokenizer needs one vocabulary, and its source_lang and target_lang.")
        frame = Frame([], [tokenizer.eos_token_id], [self.model.config.decoder_start_token_id])
        return {canonical_language(code): frame for code in (tokenizer.source_lang, tokenizer.target_lang)}

    def serves(self, source: str, target: str) -> bool:
        return [self.find(source), self.find(target)] == self.languages
