"""The Markdown pages that travel with a model, and what their code needs to know about it."""

import json
from typing import Any

import jinja2

from hf_runmt.evaluation.tables import escaped
from hf_runmt.translator import Translator


def render(template: str, translator: Translator, example: tuple[str, str], **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("hf_runmt.publishing", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    pages.filters |= {"text": escaped, "literal": lambda value: json.dumps(value, ensure_ascii=False)}
    (source, target), backbone = example, translator.backbone
    frame = backbone.example_tokens(source, target)
    needs = ["jieba", "opencc"] * any(code.partition("-")[0] == "zh" for code in backbone.languages)
    needs = ["sentencepiece"] if frame else needs + ["sacremoses"] * getattr(backbone.tokenizer, "moses", 0)
    search = backbone.default_search()
    # CTranslate2's own penalty scales logits. The page's values came nearest to ours on validation text.
    penalty = getattr(backbone.model.config, "beam_repetition_penalty", 1)
    values["discourages_repeats"] = penalty > 1 and search.num_beams > 1
    values |= {"source": source, "target": target, "frame": frame, "needs": needs, "search": search}
    return pages.get_template(template).render(values)
