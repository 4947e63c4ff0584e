"""The default plan on published tasks with a few thousand pairs. recipes/README.md says how to run it."""

import argparse
import csv
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from hf_runmt import Translator, score
from hf_runmt.evaluation.tables import Table
from hf_runmt.text.sources import read_aligned

RECIPES = Path(__file__).parents[1] / "recipes"


def tasks() -> Iterator[dict[str, str]]:
    for path in sorted(RECIPES.glob("*/published.tsv")):
        for row in csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t"):
            yield row | {"corpus": path.parent.name, "name": f"{row['source']}-{row['target']}"}


def files(folder: Path, split: str, languages: list[str]) -> dict[str, Path]:
    """A split's file for each language that has one."""
    stems = [f"{split}.{'-'.join(order)}" for order in (languages, languages[::-1])] + [split]
    paths = {
        code: folder / f"{stem}.{code}{end}"
        for stem in stems[::-1]
        for code in languages
        for end in ("", ".xz", ".gz")
        if (folder / f"{stem}.{code}{end}").exists()
    }
    if split != "mono" and len(paths) < 2:
        sys.exit(f"{folder} has no {stems[0]}.{languages[0]} and {stems[0]}.{languages[1]}.")
    return {code: paths[code] for code in languages if code in paths}


def cell(outputs: list[list[str]], references: list[str], target: str) -> str:
    """The mean chrF and BLEU of several runs' outputs."""
    scores = [score(output, [references], target, ["chrf", "bleu"]) for output in outputs]
    return " / ".join(f"{statistics.fmean(each[name] for each in scores):.1f}" for name in ("chrf", "bleu"))


def measure(task: dict[str, str], args: argparse.Namespace, settings: list[str]) -> dict[str, str]:
    folder, (source, target) = args.data_dir / task["corpus"], (task["source"], task["target"])
    languages = sorted([source, target])  # Both directions share one run.
    train, tested = files(folder, "train", languages), files(folder, args.split, languages)
    texts, outputs = read_aligned(tested), []
    command = [sys.executable, "-m", "hf_runmt", "train", "--time_budget", args.time_budget, *settings]
    command += ["--parallel", *(f"{code}={path}" for code, path in train.items())]
    for code, path in files(folder, "mono", [] if args.pairs_alone else languages).items():
        command += ["--mono", f"{code}={path}"]
    for seed in args.seeds:
        run = args.output_dir / f"{'-'.join(languages)}-{seed}"
        subprocess.run([*command, "--seed", seed, "--output_dir", run], check=True, stdout=sys.stderr)
        outputs.append(Translator.from_pretrained(run)(texts[source], source, target))
    row = {"task": task["name"], "ours": cell(outputs, texts[target], target)}
    row["copying"] = cell([texts[source]], texts[target], target)
    if args.peer:
        (text := args.output_dir / f"{task['name']}.txt").write_text("\n".join(texts[source]) + "\n", "utf-8")
        printed = subprocess.check_output([*shlex.split(args.peer), train[source], train[target], text])
        row["peer"] = cell([printed.decode().split("\n")[:-1]], texts[target], target)
    published = f"{task['chrf'] or '-'} / {task['bleu'] or '-'}"
    return row | ({"published": published, "by": task["system"]} if args.split == "test" else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data_dir", type=Path)
    names = list(dict.fromkeys(task[key] for task in tasks() for key in ("corpus", "name")))
    parser.add_argument(
        "--tasks", nargs="+", default=names, choices=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument("--split", default="test", choices=["valid", "test"])
    parser.add_argument("--seeds", nargs="+", default=["1"])
    parser.add_argument("--time_budget", default="10m")
    parser.add_argument("--pairs_alone", action="store_true", help="leave out any plain text")
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--output_dir", type=Path, default="runs/few-pairs")
    args, settings = parser.parse_known_args()
    rows = [
        measure(task, args, settings) for task in tasks() if {task["corpus"], task["name"]} & {*args.tasks}
    ]
    print(Table(f"chrF / BLEU on the {args.split} sets, after {args.time_budget}", rows))


if __name__ == "__main__":
    main()
