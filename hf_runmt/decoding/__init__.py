"""The engine, which translates with a model: greedy search, sampling and k-best beam search."""

from hf_runmt.decoding.engine import Engine

__all__ = ["Engine"]
