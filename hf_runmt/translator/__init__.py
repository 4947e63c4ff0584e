"""Text in, text out."""

from hf_runmt.translator.lines import LINES_AT_ONCE, Translator
from hf_runmt.translator.sentences import Translation

__all__ = ["LINES_AT_ONCE", "Translation", "Translator"]
