"""Says in plain words what a run's model is good for, and what would help it most."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hf_runmt.evaluation.account import Account, training_logs
from hf_runmt.evaluation.tables import route
from hf_runmt.formats import RUN

# Every threshold here is a judgement, from reading output. None was checked against people's ratings.
# The least chrF, or else the least BLEU, for each use. Scripts with no spaces have a low chrF, and languages
# with long words a low BLEU.
USES = [(55, 35, "good for drafts for an editor"), (35, 15, "good for the gist")]
USELESS = "good for nothing yet"
BEATS_COPYING = 5  # chrF
RISING = 0.05  # the share by which the score still rose at the end of a run, for time to help
FEW_PAIRS = 20_000
MOST_SHOWN = 12  # directions


def verdict(folder: Path) -> list[str]:
    """Sentences on each direction, and then one on what would help. An unfinished run has none."""
    rows = Account.read(folder).yardsticks
    measured = [row for row in rows if "chrf" in row]
    lines = [f"{route(row)}: {_use(row)}" for row in measured[:MOST_SHOWN]]
    if unknown := [route(row) for row in rows if "chrf" not in row]:
        names = ", ".join(unknown[:MOST_SHOWN]) + " and others" * (len(unknown) > MOST_SHOWN)
        lines.append(f"{names}: not known, with no translations to compare. Give 100 or so as --test.")
    if rows and (helps := list(_helps(folder, rows))):
        lines.append(f"What would help most: {helps[0]}." + "".join(f" Next: {each}." for each in helps[1:2]))
    return lines


def _use(row: Mapping[str, Any]) -> str:
    gain = row["chrf"] - row["copy_chrf"]
    use = next((use for chrf, bleu, use in USES if row["chrf"] >= chrf or row["bleu"] >= bleu), USELESS)
    copying = "against" if gain >= BEATS_COPYING else "hardly above the" if gain > 0 else "no better than the"
    caveat = " Other subjects will score lower." * (row["text"] != "test")
    return (
        f"{use if gain >= BEATS_COPYING else USELESS}. On the {row['text']} text its chrF is "
        f"{row['chrf']:.0f}, {copying} {row['copy_chrf']:.0f} for copying the source.{caveat}"
    )


def still_rising(logs: Mapping[str, list[dict[str, Any]]], held_rate: bool) -> bool:
    """Whether the run's validation score was still climbing in the last two fifths of its steps.

    Any score rises as a `held_rate` begins to fall, so then only the last fifth counts.
    """
    points, done = [], 0
    for log in logs.values():
        points += [(done + entry["step"], entry["eval_score"]) for entry in log if "eval_score" in entry]
        done += max((entry["step"] for entry in log), default=0)
    until = (0.82 if held_rate else 0.62) * done  # A validation may come a little late.
    early = [score for step, score in points if step <= until]
    return bool(early) and max(score for _, score in points) > (1 + RISING) * max(early)


def _helps(folder: Path, rows: list[dict[str, Any]]) -> Iterator[str]:
    """What the run lacked, most telling first."""
    run, pairs = RUN.read(folder), min(row["pairs"] for row in rows)
    unpaired = [route(row) for row in rows if not row["pairs"]]
    if unpaired:
        yield f"real pairs for {unpaired[0]}, even a few hundred"
    schedule = run["plan"].get("training", {}).get("lr_scheduler_type")
    if still_rising(training_logs(folder), schedule == "warmup_stable_decay"):
        yield "more time, as the validation score was still rising; train again with a longer --time_budget"
    if 0 < pairs < FEW_PAIRS:
        yield f"more pairs than its {pairs:,}, on the subjects that you will translate"
    if "mono" not in run["files"]:
        yield "plain text on those subjects, as --mono"
    if not run["plan"]["pretrained"].get("init"):
        yield "a pretrained translator to start from, as --init, if you have a GPU"
