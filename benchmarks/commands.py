"""Times every command, start-up included, and every public call, on one sentence and on many.

The text is the files' first --lines lines. Where they have too few, more are made by joining halves of them.
Training takes ten steps on the first two as a parallel corpus, and the third as plain text.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import DEVICE, now

from hf_runmt import Corpora, DataSettings, Lexicon, Translator, prepare
from hf_runmt.text.reading import read_lines
from hf_runmt.training.joint.e_step import e_step
from hf_runmt.training.joint.settings import JointSettings

FEWEST = 300  # lines that can be trained on
MOST_GENERATED = 128  # `generate` takes one batch.


def timed(name: str, call: Callable[[], object]) -> None:
    start = now()
    call()
    print(f"  {name}: {now() - start:.2f} s", flush=True)


def command(*words: object) -> None:
    line = [sys.executable, "-m", "hf_runmt", *map(str, words)]
    timed(str(words[0]), lambda: subprocess.run(line, check=True, capture_output=True))


def write(path: Path, lines: list[str]) -> Path:
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def spliced(lines: list[str], count: int) -> list[str]:
    """Nearly all distinct. Aligned files stay roughly aligned."""
    rng, words = random.Random(0), [line.split() for line in lines]
    pairs = (rng.choices(words, k=2) for _ in range(count - len(lines)))
    made = [" ".join(first[: len(first) // 2] + second[len(second) // 2 :]) for first, second in pairs]
    return lines[:count] + made


def training(texts: dict[str, list[str]], count: int, folder: Path) -> None:
    files = [
        f"{code}={write(folder / f'train.{code}', spliced(lines, count))}" for code, lines in texts.items()
    ]
    flags = "--parallel", *files[:2], "--mono", files[2], "--output_dir", folder / "run", "--max_steps", 10
    command("prepare", *flags)
    command("train", *flags, "--eval_strategy", "no")
    corpora, (source, _, target) = Corpora(folder / "run" / "data"), texts
    timed("Lexicon.induce", lambda: Lexicon.induce(corpora, [(source, target)]))


def translating(model: str, texts: dict[str, list[str]], count: int, folder: Path) -> None:
    (source, lines), (target, references), _ = (
        (code, spliced(lines, count)) for code, lines in texts.items()
    )
    first, second = write(folder / source, lines), write(folder / target, references)
    command("translate", model, first, "--from", source, "--to", target)
    command(
        "score", write(folder / "output", list(map(without_a_word, references))), second, "--lang", target
    )
    command("evaluate", model, "--test", f"{source}={first}", f"{target}={second}")
    translate = Translator.from_pretrained(model)
    backbone = translate.backbone
    timed("Translator", lambda: translate(lines, source, target))
    batch = backbone.tokenizer(lines[:MOST_GENERATED], src_lang=source, return_tensors="pt", padding=True)
    timed(
        f"model.generate, {len(batch.input_ids)} lines",
        lambda: backbone.model.generate(**batch.to(DEVICE), tgt_lang=target),
    )
    data = DataSettings(mono=[{source: first}, {target: second}], deduplicate=False)
    plain = prepare(data, folder / "plain", backbone.tokenizer).covering([source])
    settings = JointSettings((source, target))
    timed(
        "the E-step", lambda: e_step(backbone, plain, source, target, settings, folder / "pairs", quiet=True)
    )


def without_a_word(line: str) -> str:
    """A hypothesis that TER has work to do on: a word is dropped, and two are moved."""
    words = line.split()
    return " ".join(words[3:] + words[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument(
        "files", nargs=3, metavar="LANG=FILE", help="aligned; the model translates the first two"
    )
    parser.add_argument("--lines", type=int, nargs="+", default=[1, 100_000])
    args = parser.parse_args()
    texts = {
        code: list(read_lines(Path(path))) for code, _, path in (file.partition("=") for file in args.files)
    }
    for count in args.lines:
        print(f"{count:,} lines")
        with tempfile.TemporaryDirectory() as folder:
            translating(args.model, texts, count, Path(folder))
            training(texts, max(count, FEWEST), Path(folder))


if __name__ == "__main__":
    main()
