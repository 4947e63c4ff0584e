"""Results as rows of text, for a terminal, Markdown and the report."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hf_runmt.evaluation.kept import KEPT
from hf_runmt.evaluation.metrics import TITLES, format_score

Rows = Sequence[Mapping[str, Any]]

SIGNIFICANT, MARKS = 0.05, {"bootstrap": "*", "sign": "†"}
LEGEND = f"* and †: differs from its baseline at p < {SIGNIFICANT}, by paired bootstrap and by the sign test"
NO_REFERENCES = "Diagnostics, which need no references"
DIAGNOSTICS = {
    "bt_bleu": ("BT-BLEU", ".1f"),
    "off_target": ("off-target", ".1%"),
    "copy_rate": ("copied", ".1%"),
    "repetition": ("looping", ".1%"),
    "length_ratio": ("length ratio", ".2f"),
    "agreement": ("agreement BLEU", ".1f"),
    "mlm_perplexity": ("MLM perplexity", ".1f"),
    "mlm_accuracy": ("MLM accuracy", ".1%"),
}


@dataclass
class Table:
    """Rows of cells, keyed by column heading. The first `labels` columns are words, the others numbers."""

    title: str
    rows: list[dict[str, str]]
    labels: int = 1
    notes: Sequence[str] = ()

    @property
    def cells(self) -> list[list[str]]:
        """The headings, and then the rows."""
        headings = list(dict.fromkeys(heading for row in self.rows for heading in row))
        return [headings, *([row.get(heading, "") for heading in headings] for row in self.rows)]

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        pads = [str.ljust if at < self.labels else str.rjust for at in range(len(widths))]
        rows = (zip(pads, row, widths, strict=True) for row in self.cells)
        lines = ["  ".join(pad(cell, width) for pad, cell, width in row).rstrip() for row in rows]
        return "\n".join([f"{self.title}:", *lines, *self.notes])

    def markdown(self) -> str:
        headings, *rows = ([escaped(cell) for cell in row] for row in self.cells)
        rule = ["---" if at < self.labels else "---:" for at in range(len(headings))]
        lines = [f"| {' | '.join(row)} |" for row in (headings, rule, *rows)]
        return "\n\n".join([f"## {self.title}", "\n".join(lines), *map(escaped, self.notes)])


def escaped(text: str) -> str:
    """`text` on one line, with Markdown's special characters escaped."""
    return re.sub(r"[\\`*_<&|\[\]]", r"\\\g<0>", " ".join(text.split()))


def route(row: Mapping[str, Any]) -> str:
    """A row's direction as text, such as `en -> ro`, `en -> fr -> ro` or `en + fr -> ro`."""
    sources = " + ".join([row["source"], *row.get("agree", ())])
    return " -> ".join(filter(None, [sources, row.get("via"), row["target"]]))


def scores_table(rows: Rows, title: str = "Test scores") -> Table:
    several = len({row.get("set") for row in rows}) > 1
    cells = [
        {
            **({"set": str(row["set"])} if several else {}),
            "direction": route(row),
            "sentences": f"{row['sentences']:,}",
            **{TITLES[name]: format_score(dict(row), name) for name in row["signatures"]},
            **{title: f"{row[key]:.1%}" for key, title in KEPT.items() if key in row},
            **({"word-by-word BLEU": f"{row['lexicon_bleu']:.1f}"} if "lexicon_bleu" in row else {}),
        }
        for row in rows
    ]
    notes = (f"{TITLES[name]}: {text}" for row in rows for name, text in row["signatures"].items())
    return Table(title, cells, 1 + several, list(dict.fromkeys(notes)))


def diagnostic_cells(row: Mapping[str, Any]) -> dict[str, str]:
    return {title: format(row[key], style) for key, (title, style) in DIAGNOSTICS.items() if key in row}


def diagnostics_table(rows: Rows) -> Table:
    names = [route(row) if "target" in row else row["source"] for row in rows]
    cells = [{"direction": name, **diagnostic_cells(row)} for name, row in zip(names, rows, strict=True)]
    return Table(NO_REFERENCES, cells)


def warnings(rows: Rows) -> Iterator[str]:
    """A warning for each kind of problem in the diagnostics, with the first such direction's figure."""
    failing = sorted((row for row in rows if "problem" in row), key=lambda row: row["problem"])
    for _, group in itertools.groupby(failing, lambda row: row["problem"]):
        first, *others = group
        also = f" The same goes for {', '.join(map(route, others))}." if others else ""
        yield f"{route(first)}: {first['message']}{also}"


def iterations_table(records: Rows) -> Table:
    cells = [
        {
            "iteration": str(record["iteration"]),
            "direction": route(row),
            **{TITLES[name]: format_score(row, name) for name in row["signatures"]},
            "synthetic pairs": f"{row['synthetic_pairs']:,}",
            "unusable": f"{row['unusable_pairs']:,}",
            "kept": "yes" * row["kept"],
        }
        for record in records
        for row in record["validation"]
    ]
    return Table("Validation scores, which chose the model", cells, 2)


def comparison_tables(comparison: Mapping[str, Any]) -> list[Table]:
    """Two tables that compare systems: their test scores, and their diagnostics."""
    systems, metric = comparison["systems"], comparison["metric"]
    results = [result for system in systems for result in system["results"]]
    several = len({result["set"] for result in results}) > 1
    scores, diagnostics = [], []
    for system in systems:
        cells = {"system": system["name"], "baseline": system["against"] or ""}
        for result in system["results"]:
            cells[route(result) + f" ({result['set']})" * several] = _compared(result)
        if system["errors"]:
            cells["failed"] = ", ".join(error.partition(":")[0] for error in system["errors"])
        scores.append(cells)
        for row in diagnostics_table(system["diagnostics"]).rows:
            diagnostics.append({"system": system["name"], **row})
    seeds = len(comparison["seeds"])
    ending = f", on each of {seeds} seeds. ± is the standard deviation over seeds." if seeds > 1 else "."
    signatures = (row["signatures"][metric] for result in results for row in result["seeds"])
    notes = [LEGEND + ending, *dict.fromkeys(signatures)]
    return [Table(f"Test {TITLES[metric]}", scores, 2, notes), Table(NO_REFERENCES, diagnostics, 2)]


def _compared(result: Mapping[str, Any]) -> str:
    spread = "" if result["deviation"] is None else f" ± {result['deviation']:.1f}"
    p_values = result.get("p_values", {})
    marks = "".join(mark for test, mark in MARKS.items() if p_values.get(test, 1) < SIGNIFICANT)
    return f"{result['mean']:.1f}{spread}{marks:<2}"
