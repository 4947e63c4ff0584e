"""Shares out translation among the processes of a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object

from hf_runmt.translator import Translation, Translator, Wrapper


class SharedTranslator(Wrapper):
    """Every process must make the same calls. Each translates its part, and all get the whole."""

    def without_mask(self) -> Translator:
        return SharedTranslator(self._own.without_mask())

    def candidates(
        self,
        lines: Sequence[str],
        source: str,
        target: str,
        *,
        agree: Mapping[str, Sequence[str]] | None = None,
        **options: Any,
    ) -> list[list[Translation]]:
        state = PartialState()
        count, part = state.num_processes, slice(state.process_index, None, state.num_processes)
        others = {language: side[part] for language, side in (agree or {}).items()}
        parts = gather_object([self._own.candidates(lines[part], source, target, agree=others, **options)])
        return [parts[number % count][number // count] for number in range(len(lines))]
