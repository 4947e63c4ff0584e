"""The commands and their flags. Nothing here imports torch, so `--help` is quick."""

import argparse
import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from hf_runmt.model.errors import UserError

MODEL_HELP = "a run's folder, or another saved model"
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
        if getattr(namespace, "file", "") is None and values[1:] and "=" not in values[-1]:
            namespace.file = Path(values.pop())  # The text to translate may follow the flag.
        for value in values:
            language, _, path = value.partition("=")
            if not language or not path:
                parser.error(
                    f"{option_string} takes LANG=FILE, such as en=news.en or en,fr=table.csv, not {value!r}"
                )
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
    """Collects a recipe's settings in `settings`, as YAML. Of them, only `--encoding` repeats."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self.dest == "encoding":
            namespace.encoding = [*(getattr(namespace, "encoding", None) or ()), values]
            values = namespace.encoding if namespace.encoding[1:] else values
        text = values if isinstance(values, str) else json.dumps(values, ensure_ascii=False)
        namespace.settings = namespace.settings | {self.dest: text}


def _add_files(parser: argparse.ArgumentParser, flag: str, text: str, action: Any = _Files) -> None:
    parser.add_argument(flag, action=action, nargs="+", default=[], metavar="LANG=FILE", help=text)


def _add_encoding(parser: argparse.ArgumentParser, **options: Any) -> None:
    text = "of the input (default: utf-8), or of one file; it repeats"
    parser.add_argument("--encoding", metavar="[FILE=]NAME", help=text, **options)


def _switch(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    parser.add_argument(flag, action="store_true", help=text)


def _add_settings(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    """Accept whatever other flags were typed. The recipe, which knows the real ones, checks them later."""
    parser.set_defaults(settings={})
    parser.epilog = SETTINGS_HELP
    flags = (word.partition("=")[0] for word in argv if word.startswith("--") and word[2:3].isalpha())
    for flag in dict.fromkeys(flags):
        with contextlib.suppress(argparse.ArgumentError):  # It is one of the parser's own.
            parser.add_argument(flag, action=_Setting, nargs="?", const="true", help=argparse.SUPPRESS)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", nargs="?", type=Path, help="a YAML recipe; without one, the run is planned for you")
    _add_files(parser, "--parallel", "aligned files, or one table as en,fr=FILE; repeat for more corpora")
    _add_files(parser, "--mono", "plain text, one sentence a line; repeat for more")
    _add_files(parser, "--valid", "aligned files for choosing the checkpoint (optional)")
    _add_files(parser, "--test", "aligned files to score at the end (optional)")
    _add_files(parser, "--dictionary", "a word list, as a table en,ro=FILE or aligned files (optional)")
    add("--output_dir", type=Path, required=True, metavar="DIR", help="becomes the model; a repeat resumes")
    add("--data_dir", type=Path, metavar="DIR", help="where a recipe's files are (default: beside it)")
    add("--method", action=_Setting, help="unmt, runmt, joint or supervised (default: chosen from the files)")
    add("--time_budget", action=_Setting, metavar="TIME", help="end within this time, such as 2h or 45m")
    add("--init", action=_Setting, nargs="+", metavar="MODEL", help="a pretrained model, or two Marian ones")
    _add_encoding(parser, action=_Setting)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--num_beams", type=int, metavar="N", help="1 is greedy (default: the model's own)")
    _switch(parser, "--no_vocabulary_mask", "allow the tokens of every language")
    _add_encoding(parser, action="append", default=[])
    _add_files(parser, "--glossary", "terms and the translations that they must get, as a table fr,bm=FILE")
    _switch(parser, "--bf16", "quicker on a GPU; a few lines come out differently")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def _add_score_options(parser: argparse.ArgumentParser) -> None:
    text = "default: bleu,chrf,chrf++,ter; tokenized_bleu is that of the papers"
    parser.add_argument("--metrics", type=lambda names: names.lower().split(","), metavar="A,B", help=text)
    _switch(parser, "--lowercase", "ignore case")
    _switch(parser, "--json", "print JSON in place of a table")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="hf-runmt", description="Train translators from little or no parallel text.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")

    quickstart = command("quickstart", "learn Spanish from the built-in sample, with no Spanish pairs")
    quickstart.add_argument("--output_dir", type=Path, default="runs/quickstart", help="default: %(default)s")
    train = command("train", "train a translator on text files")
    prepare = command("prepare", "plan a run and encode its text, without training")

    translate = command("translate", "write one translated line for each line in")
    _add_model_options(translate)
    translate.add_argument("file", nargs="?", type=Path, help="default: standard input")
    translate.add_argument("--from", dest="source", required=True, metavar="LANG")
    translate.add_argument("--to", dest="target", required=True, metavar="LANG")
    translate.add_argument("--via", metavar="LANG", help="translate through this language")
    _add_files(translate, "--agree", "the same lines in other languages, to translate together with them")
    translate.add_argument("--n_best", type=int, metavar="N", help="the N best translations, as JSON Lines")
    _switch(translate, "--scores", "JSON Lines with each translation's log-probability and flags")

    evaluate = command("evaluate", "score a model on test files, and look for signs of failure")
    _add_model_options(evaluate)
    text = "aligned files; repeat a language for more references, and the flag for more sets"
    _add_files(evaluate, "--test", text, _Versions)
    _add_files(evaluate, "--mono", "plain text, for the diagnostics alone")
    for flag, text in (("--via", "through this language"), ("--agree", "by agreement with this language")):
        evaluate.add_argument(flag, action="append", default=[], metavar="LANG", help=f"also score {text}")
    _add_score_options(evaluate)

    score = command("score", "score a file of translations against one or more references")
    score.add_argument("hypotheses", type=Path)
    score.add_argument("references", type=Path, nargs="+", metavar="reference")
    score.add_argument("--lang", required=True, help="the language of the files")
    _add_encoding(score, action="append", default=[])
    _add_score_options(score)

    compare = command("compare", "train and score a ladder of systems on the same data and budget")
    for each in (train, prepare, compare):
        _add_run_options(each)
    compare.add_argument("--systems", nargs="+", default=[], metavar="NAME", help="default: all the recipe's")
    compare.add_argument("--seeds", nargs="+", default=[], type=int, metavar="N", help="for every system")
    _switch(compare, "--json", "print JSON in place of a table")
    for each in (quickstart, train, prepare, compare):
        _add_settings(each, argv)

    report = command("report", "write the HTML report of a run or a comparison, finished or not")
    report.add_argument("folder", type=Path)

    publish = command("publish", "send a model, its tokenizer, its code and its card to the Hugging Face Hub")
    publish.add_argument("model", type=Path, help=MODEL_HELP)
    publish.add_argument("repo", metavar="USER/REPO")
    _switch(publish, "--public", "a new repository is otherwise private")
    _switch(publish, "--dry_run", "list the files, and send nothing")

    export = command("export", "convert a model for serving with CTranslate2")
    export.add_argument("model", help=MODEL_HELP)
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
