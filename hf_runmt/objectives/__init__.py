"""What a model is trained to do. Each objective turns real sentences into batches for one loss."""

from hf_runmt.data.batches import Hypotheses, Masked, Pairs, Request, Search, Sentences
from hf_runmt.objectives.agreement import RABT, RAT, XBT
from hf_runmt.objectives.back_translation import BackTranslation, HighOrderBackTranslation
from hf_runmt.objectives.base import OBJECTIVES, Generating, Objective
from hf_runmt.objectives.direct import Denoising, Supervised
from hf_runmt.objectives.noise import Noise
from hf_runmt.objectives.pretraining import MASS, MLM, TLM

__all__ = [
    "MASS",
    "MLM",
    "OBJECTIVES",
    "RABT",
    "RAT",
    "TLM",
    "XBT",
    "BackTranslation",
    "Denoising",
    "Generating",
    "HighOrderBackTranslation",
    "Hypotheses",
    "Masked",
    "Noise",
    "Objective",
    "Pairs",
    "Request",
    "Search",
    "Sentences",
    "Supervised",
]
