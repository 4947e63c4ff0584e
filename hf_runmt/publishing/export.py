"""Converts a model for CTranslate2."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from hf_runmt.data.batches import Direction
from hf_runmt.files import listed
from hf_runmt.formats import CARD
from hf_runmt.model.errors import UserError
from hf_runmt.publishing.hub import save_tokenizer
from hf_runmt.publishing.templates import render
from hf_runmt.translator import Translator

MOST_DIRECTIONS = 20  # copies of a model in one export


def export(translator: Translator, folder: Path, quantization: str, directions: Sequence[Direction]) -> None:
    """Write the converted models into `folder`, with their tokenizers and a page on serving them."""
    if folder.is_file() or listed(folder):
        raise UserError(f"{folder} is not empty. Choose another folder to export to.")
    apart = len(translator.backbones) > 1 or translator.backbone.exports_by_direction
    if apart and (count := len(directions)) > MOST_DIRECTIONS:
        raise UserError(f"That is {count} directions, each a whole copy. Choose some with --from and --to.")
    folders = {direction: "-".join(direction) if apart else "model" for direction in directions}
    answerers = {(source, target): translator.answerer_for([source], target) for source, target in directions}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for name, direction in {name: direction for direction, name in folders.items()}.items():
            backbone = Translator(answerers[direction]).backbone
            backbone.export(direction, Path(scratch, name), quantization)
            save_tokenizer(backbone.tokenizer, Path(scratch, name, "tokenizer"))
        first, shown = Translator(answerers[directions[0]]), dict(list(folders.items())[:MOST_DIRECTIONS])
        page = render("serving.md", first, directions[0], folders=shown, longest=first.backbone.positions - 1)
        Path(scratch, CARD).write_text(page, "utf-8")
        for path in listed(Path(scratch)):
            path.replace(folder / path.name)
