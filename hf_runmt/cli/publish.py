"""`publish`."""

import argparse

import transformers

from hf_runmt.publishing.hub import listing, staged, upload


def run(args: argparse.Namespace) -> None:
    transformers.logging.disable_progress_bar()
    with staged(args.model, args.repo) as stage:
        if args.dry_run:
            print(*(f"{size:>15,}  {name}" for name, size in listing(stage).items()), sep="\n")
        else:
            print(upload(stage, args.repo, private=not args.public).commit_url)
