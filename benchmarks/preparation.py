"""Times `hf-runmt prepare` on distinct 20-word lines, and how soon and in what memory training then runs.

Lines are random draws from the words of FILE. Memory is the peak proportional set size, summed over the
process and its workers, on Linux.
"""

import argparse
import contextlib
import itertools
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from hf_runmt.text.reading import read_lines

WORDS = 20
# Prints when the vocabulary has been learned, and when the text has been encoded.
TIMED = """
import sys
from hf_runmt.cli import main
from hf_runmt.data import preparation
write = preparation._write_corpus
def timed(*args):
    print("encoding", flush=True)
    entry = write(*args)
    print("encoded", flush=True)
    return entry
preparation._write_corpus = timed
sys.exit(main())
"""


def write_lines(words: list[str], count: int, path: Path, joiner: str) -> None:
    rng = random.Random(count)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(joiner.join(rng.choices(words, k=WORDS)) + "\n" for _ in range(count))


def watched(words: list[str]) -> tuple[list[tuple[float, str, float]], float]:
    """The time, text and private megabytes at each line of output, and the peak megabytes."""
    start, lines, peak = time.perf_counter(), [], [0.0]
    command = [sys.executable, "-c", TIMED, *words]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:

        def sample() -> None:
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak[0] = max(peak[0], sum(each.memory_full_info().pss for each in family) / 2**20)
                time.sleep(0.5)

        threading.Thread(target=sample, daemon=True).start()
        for line in process.stdout:
            private = 0.0
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                private = (memory.rss - memory.shared) / 2**20
            lines.append((time.perf_counter() - start, line.strip(), private))
    if process.wait():
        sys.exit("\n".join(text for _, text, _ in lines))
    return [*lines, (time.perf_counter() - start, "", 0)], peak[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--lang", default="en")
    parser.add_argument("--lines", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--moses", action="store_true")
    parser.add_argument("--steps", type=int, default=0, help="then train a tiny model on the largest")
    args = parser.parse_args()
    chinese = args.lang.startswith("zh")
    words = re.findall(
        r"\w\w?|\S" if chinese else r"\S+", "\n".join(itertools.islice(read_lines(args.file), 10**5))
    )
    for count in args.lines:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_lines(words, count, folder / "text", "" if chinese else " ")
            write_lines(words, 1000, folder / "other", " ")
            flags = [
                "--mono",
                f"{args.lang}={folder}/text",
                f"xx={folder}/other",
                "--output_dir",
                f"{folder}/run",
            ]
            flags += ["--moses"] * args.moses + ["--max_steps", str(args.steps or 2), "--eval_strategy", "no"]
            flags += [
                "--d_model",
                "16",
                "--encoder_layers",
                "1",
                "--decoder_layers",
                "1",
                "--round_tokens",
                "100",
            ]
            lines, peak = watched(["prepare", *flags])
            begun, ended = (
                next(at for at, text, _ in lines if text == word) for word in ("encoding", "encoded")
            )
            print(
                f"{count:,} lines: {lines[-1][0]:.0f} s in all, {ended - begun:.1f} s encoding "
                f"({count / (ended - begun):,.0f} lines/s), peak {peak:.0f} MB",
                flush=True,
            )
            if args.steps and count == max(args.lines):
                steps = [
                    line
                    for line in watched(["train", *flags, "--logging_steps", "1"])[0]
                    if ": step " in line[1]
                ]
                sizes = ", ".join(
                    f"{private:.0f}" for *_, private in steps[len(steps) // 10 - 1 :: len(steps) // 10]
                )
                print(f"first step after {steps[0][0]:.1f} s; private MB at each tenth of the steps: {sizes}")


if __name__ == "__main__":
    main()
