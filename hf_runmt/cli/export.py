"""`export`."""

import argparse
import importlib.util
import logging

from hf_runmt.model.errors import UserError
from hf_runmt.publishing.export import export
from hf_runmt.translator import Translator

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    if importlib.util.find_spec("ctranslate2") is None:
        raise UserError("Exporting needs CTranslate2. Install it with: pip install 'hf-runmt[export]'")
    translator = Translator.from_pretrained(args.model, "cpu")
    source, target = (code and translator.find(code) for code in (args.source, args.target))
    directions = [(a, b) for a, b in translator.directions if source in (None, a) and target in (None, b)]
    if not directions:
        raise UserError(f"This model was not trained from {source or 'anything'} to {target or 'anything'}.")
    export(translator, args.folder, args.quantization, directions)
    logger.info("Exported. %s shows how to serve it.", args.folder / "README.md")
