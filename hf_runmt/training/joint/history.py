"""Scores the iterations of joint EM, and keeps their record."""

import logging
import statistics
from typing import Any

import pyarrow.compute as pc
from accelerate import PartialState
from datasets import Dataset

from hf_runmt.answerers.wrappers import Shared
from hf_runmt.data.batches import Direction
from hf_runmt.evaluation.testing import score_output, translate_directions
from hf_runmt.evaluation.validation import concatenated, validate
from hf_runmt.files import read_json, write_json
from hf_runmt.formats import ITERATIONS
from hf_runmt.training.processes import on_main
from hf_runmt.training.stages import Context, Models
from hf_runmt.translator import Translator

logger = logging.getLogger(__name__)

Synthetic = dict[Direction, list[Dataset]]  # an E-step's files, by the direction that learns from them


class History:
    """`iterations.json`, in which a record marks an iteration as finished. Iteration 0 is the start."""

    def __init__(self, context: Context, most: int) -> None:
        self._context, self._most = context, most
        self.records: list[dict[str, Any]] = on_main(read_json, context.folder / ITERATIONS, [])

    def models(self, number: int) -> Models:
        saved = self.records[number]["models"]
        return {name: self._context.folder / saved[name]["folder"] for name in saved}

    def best(self) -> dict[str, int]:
        """For each model, the first iteration with its highest score."""
        return {
            name: max(self.records, key=lambda record: record["models"][name]["score"])["iteration"]
            for name in self.records[0]["models"]
        }

    def add(self, models: Models, pairs: Synthetic) -> None:
        """Validate the next iteration's `models`. With nothing to validate on, the latest scores highest."""
        record: dict[str, Any] = {"iteration": len(self.records), "models": {}, "validation": []}
        device = PartialState().device
        for learner in self._context.learners:
            translator = Translator.from_pretrained(models[learner.name], device).wrapped(Shared).unguarded()
            sets, rows = learner.corpora.validation, []
            for direction in translator.directions:
                texts, shards = concatenated(sets, direction), pairs.get(direction, [])
                count, usable = sum(map(len, shards)), sum(pc.sum(s.data["usable"]).as_py() for s in shards)
                for output in translate_directions(translator, texts, [direction]):
                    row = score_output(output, [texts[direction[1]]], metrics=("bleu", "chrf", "ter"))
                    rows.append(row | {"synthetic_pairs": count, "unusable_pairs": count - usable})
            scores = [row[key] for row in rows for key in ("bleu", "chrf")]
            scores = scores or [validate(translator, sets).get("score", len(self.records))]
            folder = models[learner.name].relative_to(self._context.folder).as_posix()
            record["models"][learner.name] = {"folder": folder, "score": statistics.fmean(scores)}
            record["validation"] += rows
        self.records = on_main(self._save, record)

    def _save(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        self.records.append(record)
        best = self.best()
        for each in self.records:
            for row in each["validation"]:
                row["kept"] = each["iteration"] == best.get(f"{row['source']}-{row['target']}", best.get(""))
        write_json(self._context.folder / ITERATIONS, self.records)
        for row in record["validation"]:
            scores = "{source} -> {target}: validation BLEU {bleu:.1f}, chrF {chrf:.1f}, TER {ter:.1f}"
            logger.info("[iteration %d/%d] %s", record["iteration"], self._most, scores.format(**row))
        return self.records
