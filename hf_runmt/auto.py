"""Importing this module lets the Transformers Auto classes load our checkpoints."""

from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer

from hf_runmt.model.configuration_runmt import RunmtConfig
from hf_runmt.model.modeling_runmt import RunmtForConditionalGeneration
from hf_runmt.model.tokenization_runmt import RunmtTokenizer

__all__ = ["RunmtConfig", "RunmtForConditionalGeneration", "RunmtTokenizer"]

AutoConfig.register(RunmtConfig.model_type, RunmtConfig)
AutoModel.register(RunmtConfig, RunmtForConditionalGeneration)
AutoModelForSeq2SeqLM.register(RunmtConfig, RunmtForConditionalGeneration)
AutoTokenizer.register(RunmtConfig, RunmtTokenizer)
