"""`publish`."""

import argparse

from huggingface_hub import ModelCard

from hf_runmt.formats import CARD
from hf_runmt.model.errors import UserError
from hf_runmt.publishing.cards import Training, model_card
from hf_runmt.publishing.hub import listing, staged, upload
from hf_runmt.translator import Translator


def run(args: argparse.Namespace) -> None:
    if not args.model.is_dir():
        raise UserError(f"There is no folder {args.model}.")
    translator, written = Translator.from_pretrained(args.model, "cpu"), args.model / CARD
    card = ModelCard.load(written) if written.exists() else model_card(translator, Training())
    with staged(translator, card, args.repo) as stage:
        if args.dry_run:
            print(*(f"{size:>15,}  {name}" for name, size in listing(stage).items()), sep="\n")
        else:
            print(upload(stage, args.repo, private=not args.public).commit_url)
