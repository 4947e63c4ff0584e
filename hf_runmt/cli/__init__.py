"""The command line. This file only parses, so `--help` never waits for torch."""

import argparse
import contextlib
import gc
import importlib
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from hf_runmt.cli.allocator import keep_freed_memory
from hf_runmt.model.errors import Stopped, UserError

SETTINGS_HELP = """\
Any other setting of a recipe is a flag too:
  plan      --round_tokens, the batch size of a whole round
  data      --vocab_size, --max_length, --upsampling
  model     --d_model, --ffn_dim, --encoder_layers, --decoder_layers, --dropout, --pre_norm, ...
  joint EM  --iterations, --k, --beam, --weights, --sample, --tagged, --separate_models, ...
  --init    --lora_rank, --trim_vocabulary
  training  --max_steps, --seed, --learning_rate, --update, and the other
            fields of Seq2SeqTrainingArguments
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


class _Versions(argparse.Action):
    """Collects each use of the flag as one list of `(language, file)`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        files = []
        for value in values:
            language, _, path = value.partition("=")
            if not language or not path:
                parser.error(f"{option_string} takes LANG=FILE, such as en=news.en, not {value!r}")
            files.append((language, Path(path).expanduser()))
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), *self.groups(parser, files)])

    def groups(self, parser: Any, files: list[tuple[str, Path]]) -> list[Any]:
        return [files]


class _Files(_Versions):
    """The same, as `{language: file}`. Plain text is aligned with nothing, so each file stands alone."""

    def groups(self, parser: Any, files: list[tuple[str, Path]]) -> list[Any]:
        if self.dest == "mono":
            return [dict([file]) for file in files]
        if len(dict(files)) < len(files):
            parser.error(f"--{self.dest} names one language twice")
        return [dict(files)]


class _Setting(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.settings = {
            **namespace.settings,
            self.dest: values if isinstance(values, str) else json.dumps(values, ensure_ascii=False),
        }


def _add_files(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(flag, action=_Files, nargs="+", default=[], metavar="LANG=FILE", help=text)


def _add_settings(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Accept whatever other flags were typed. The recipe, which knows the real ones, checks them later."""
    parser.set_defaults(settings={})
    for flag in dict.fromkeys(
        word.partition("=")[0] for word in argv if word.startswith("--") and word[2:3].isalpha()
    ):
        with contextlib.suppress(argparse.ArgumentError):  # It is one of the parser's own.
            parser.add_argument(flag, action=_Setting, nargs="?", const="true", help=argparse.SUPPRESS)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe", nargs="?", type=Path, help="a YAML recipe; without one, the run is planned for you"
    )
    _add_files(parser, "--parallel", "aligned files, or one table as en,fr=FILE; repeat for more corpora")
    _add_files(parser, "--mono", "plain text, one sentence a line; repeat for more")
    _add_files(parser, "--valid", "aligned files for choosing the checkpoint (optional)")
    _add_files(parser, "--test", "aligned files to score at the end (optional)")
    _add_files(parser, "--dictionary", "a word list, as a table en,ro=FILE or aligned files (optional)")
    parser.add_argument(
        "--output_dir",
        type=Path,
        required=True,
        metavar="DIR",
        help="becomes the model; the same command resumes it",
    )
    parser.add_argument(
        "--data_dir", type=Path, metavar="DIR", help="where a recipe's files are (default: beside it)"
    )
    parser.add_argument(
        "--method", action=_Setting, help="unmt, runmt, joint or supervised (default: chosen from the files)"
    )
    parser.add_argument(
        "--time_budget", action=_Setting, metavar="TIME", help="fit the run into this time, such as 2h or 45m"
    )
    parser.add_argument(
        "--init",
        action=_Setting,
        nargs="+",
        metavar="NAME_OR_DIR",
        help="a pretrained model, or two Marian ones",
    )
    parser.add_argument("--encoding", action=_Setting, help="of the files (default: utf-8)")


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a run's folder, or another saved model")
    parser.add_argument(
        "--num_beams", type=int, metavar="N", help="1 is greedy (default: saved with the model)"
    )
    parser.add_argument(
        "--no_vocabulary_mask", action="store_true", help="allow the tokens of every language"
    )
    parser.add_argument("--encoding", default="utf-8", help="of the input (default: utf-8); output is UTF-8")
    parser.add_argument(
        "--bf16", action="store_true", help="quicker on a GPU; a few lines come out differently"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def _add_score_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        type=lambda names: names.lower().split(","),
        metavar="A,B",
        help="default: bleu,chrf,chrf++,ter; tokenized_bleu is that of the papers",
    )
    parser.add_argument("--lowercase", action="store_true", help="ignore case")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="hf-runmt", description="Train translators for languages with little or no parallel text."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, **options: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".", **options)

    quickstart = command(
        "quickstart",
        "learn Spanish from the built-in sample, which has no Spanish pairs",
        epilog=SETTINGS_HELP,
    )
    quickstart.add_argument(
        "--output_dir", type=Path, default=Path("runs/quickstart"), metavar="DIR", help="default: %(default)s"
    )
    _add_settings(quickstart, argv)
    for name, text in (
        ("train", "train a translator on text files"),
        ("prepare", "plan a run and encode its text, without training"),
    ):
        run = command(name, text, epilog=SETTINGS_HELP)
        _add_run_options(run)
        _add_settings(run, argv)

    translate = command("translate", "write one translated line for each line in")
    _add_model_options(translate)
    translate.add_argument("file", nargs="?", type=Path, help="default: standard input")
    translate.add_argument("--from", dest="source", required=True, metavar="LANG")
    translate.add_argument("--to", dest="target", required=True, metavar="LANG")
    translate.add_argument("--via", metavar="LANG", help="translate through this language")
    _add_files(translate, "--agree", "the same lines in other languages, to translate together with them")
    translate.add_argument(
        "--n_best", type=int, metavar="N", help="the N best translations of each line, as JSON Lines"
    )
    translate.add_argument(
        "--scores", action="store_true", help="JSON Lines with each translation's log-probability"
    )

    evaluate = command("evaluate", "score a model on test files, and look for signs of failure")
    _add_model_options(evaluate)
    evaluate.add_argument(
        "--test",
        action=_Versions,
        nargs="+",
        default=[],
        metavar="LANG=FILE",
        help="aligned files; repeat a language for more references, and the flag for more sets",
    )
    _add_files(evaluate, "--mono", "plain text, for the diagnostics alone")
    for flag, text in (("--via", "through this language"), ("--agree", "by agreement with this language")):
        evaluate.add_argument(
            flag, action="append", default=[], metavar="LANG", help=f"also translate {text}"
        )
    _add_score_options(evaluate)

    score = command("score", "score a file of translations against one or more references")
    score.add_argument("hypotheses", type=Path)
    score.add_argument("references", type=Path, nargs="+", metavar="reference")
    score.add_argument("--lang", required=True, help="the language of the files")
    score.add_argument("--encoding", default="utf-8", help="of the files (default: utf-8)")
    _add_score_options(score)

    compare = command(
        "compare", "train and score a ladder of systems on the same data and budget", epilog=SETTINGS_HELP
    )
    _add_run_options(compare)
    compare.add_argument(
        "--systems", nargs="+", default=[], metavar="NAME", help="default: all of the recipe's"
    )
    compare.add_argument(
        "--seeds", nargs="+", default=[], type=int, metavar="N", help="a run of each system for each"
    )
    compare.add_argument("--json", action="store_true", help="print JSON in place of a table")
    _add_settings(compare, argv)

    report = command("report", "write the HTML report of a run or a comparison, finished or not")
    report.add_argument("folder", type=Path)

    publish = command("publish", "send a model, its tokenizer, its code and its card to the Hugging Face Hub")
    publish.add_argument("model", type=Path, help="a run's folder, or another saved model")
    publish.add_argument("repo", metavar="USER/REPO")
    publish.add_argument("--public", action="store_true", help="a new repository is otherwise private")
    publish.add_argument("--dry_run", action="store_true", help="list the files, and send nothing")

    export = command("export", "convert a model for serving with CTranslate2")
    export.add_argument("model", help="a run's folder, or another saved model")
    export.add_argument("folder", type=Path, metavar="DIR")
    export.add_argument("--quantization", choices=["float32", "int8"], default="float32")
    for flag, name in (("--from", "source"), ("--to", "target")):
        export.add_argument(flag, dest=name, metavar="LANG", help="default: every trained direction")

    args, extra = parser.parse_known_args(argv)
    if args.command == "translate" and args.file is None and extra and not extra[0].startswith("-"):
        args.file = Path(extra.pop(0))  # argparse gives up on an optional FILE that follows a flag.
    if extra:
        commands.choices[args.command].error(f"Unknown argument {extra[0]!r}")
    return args


def _load(module: str) -> Any:
    """Imports make a million lasting objects, which the collector would otherwise scan again and again."""
    if module not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(module)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[module]


def main(argv: Sequence[str] | None = None) -> int:
    logger, handler = logging.getLogger("hf_runmt"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        keep_freed_memory()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        module = "train" if args.command in ("quickstart", "prepare") else args.command
        _load(f"hf_runmt.cli.{module}").run(args)
    except BrokenPipeError:  # The reader, such as head, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"hf-runmt: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        print("\nhf-runmt: saved and stopped. The same command resumes.", file=sys.stderr)
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        print("\nhf-runmt: interrupted.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
    return 0
