"""The E-step: translate plain text, weigh the translations, and stream them to Arrow as text."""

import dataclasses
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from accelerate import PartialState
from datasets import Dataset
from datasets.arrow_writer import ArrowWriter
from torch import Tensor
from tqdm.auto import tqdm

from hf_runmt.backbones import Backbone
from hf_runmt.data.batches import Hypotheses, Request, Search, Sentences
from hf_runmt.data.corpora import Corpus
from hf_runmt.data.weighted import COLUMNS
from hf_runmt.decoding import Engine
from hf_runmt.training.joint.settings import JointSettings, Weighting

# Rules of thumb: the files to aim for, the fewest and most sentences in one, and the sentences in a request.
SHARDS, SHARD_SENTENCES, SENTENCES_AT_ONCE = 16, (512, 16_384), 512
_TEXT = dict.fromkeys(COLUMNS, pa.string()) | {"weight": pa.float32(), "synthetic": pa.bool_()}
_SEARCH = {"score": pa.float32(), "tokens": pa.int32(), "rank": pa.int16(), "usable": pa.bool_()}
SCHEMA = pa.schema(_TEXT | _SEARCH)


@dataclasses.dataclass(frozen=True)
class Shard:
    """One file's work: the `picks` among `count` sentences spread evenly over a corpus's lengths."""

    corpus: Corpus
    count: int
    picks: range
    path: Path

    def rows(self, iteration: int) -> Iterator[np.ndarray]:
        """Batches of row numbers. Each pick is a run of like lengths, which iterations step through."""
        for start in range(0, len(self.picks), SENTENCES_AT_ONCE):
            picks = np.array(self.picks[start : start + SENTENCES_AT_ONCE])
            first, stop = (at * len(self.corpus) // self.count for at in (picks, picks + 1))
            yield self.corpus.order[first + iteration % (stop - first)].astype(np.int64)


def weigh(hypotheses: Hypotheses, k: int, weighting: Weighting) -> Tensor:
    """The weight of each of a sentence's `k` translations. Unusable ones get none."""
    if weighting == "softmax":
        scores = hypotheses.scores.masked_fill(~hypotheses.usable, -math.inf)
        weights = scores.view(-1, k).softmax(1).flatten()
    elif weighting == "per_token":
        weights = (hypotheses.scores / (hypotheses.lengths + 1)).exp()
    else:
        weights = torch.ones(len(hypotheses))
    return weights.where(hypotheses.usable, 0)


def back_translate(engine: Engine, text: Sentences, into: str, settings: JointSettings) -> pa.Table:
    """Pairs whose targets are `text` and whose sources are the model's translations of it."""
    backbone = engine.backbone
    k, saved = settings.k, backbone.default_search()
    if settings.sample:
        search: Search = dataclasses.replace(saved, num_beams=1, sample=True)
        request = Request([text.take(torch.arange(len(text)).repeat_interleave(k))], into, search)
    else:
        request = Request([text], into, dataclasses.replace(saved, num_beams=settings.beam, n_best=k))
    (found,) = engine([request])
    sources = backbone.decode_text(found)
    found = dataclasses.replace(found, usable=found.usable & torch.tensor(list(map(bool, sources))))
    columns = {
        "source": sources,
        "target": [line for line in backbone.decode_text(text) for _ in range(k)],
        "source_language": [into] * len(found),
        "target_language": [text.language] * len(found),
        "weight": weigh(found, k, settings.weights).numpy(),
        "synthetic": [True] * len(found),
        "score": found.scores.numpy(),
        "tokens": found.lengths.numpy() + 1,
        "rank": np.arange(len(found)) % k,
        "usable": found.usable.numpy(),
    }
    return pa.table(columns, SCHEMA)


def e_step(
    backbone: Backbone,
    texts: Sequence[Corpus],
    language: str,
    into: str,
    settings: JointSettings,
    folder: Path,
    iteration: int = 1,
    seed: int = 0,
    quiet: bool = False,
) -> list[Dataset]:
    """Back-translate `texts` into files under `folder`, and return them, memory-mapped.

    Processes share out the files. One that exists is whole, and is not made again.
    """
    state, engine = PartialState(), Engine(backbone)
    folder.mkdir(parents=True, exist_ok=True)
    shards = _shards(texts, settings.iteration_sentences, folder / f"{into}-{language}")
    to_write = [s for s in shards[state.process_index :: state.num_processes] if not s.path.exists()]
    hidden = True if quiet or not state.is_main_process else None  # None shows it in a terminal only.
    total = sum(len(shard.picks) for shard in to_write)
    with tqdm(total=total, unit="sentence", disable=hidden, leave=False) as bar:
        for shard in to_write:
            entropy = [seed, iteration, zlib.crc32(shard.path.name.encode())]
            torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
            draft = shard.path.with_name(f".{shard.path.stem}.incomplete")
            with ArrowWriter(path=str(draft), schema=SCHEMA) as writer:
                for rows in shard.rows(iteration):
                    text = Sentences.of(shard.corpus.read(language, rows), language, backbone.vocabulary)
                    writer.write_table(back_translate(engine, text, into, settings))
                    bar.update(len(rows))
                writer.finalize()
            draft.replace(shard.path)
    state.wait_for_everyone()
    return [Dataset.from_file(str(shard.path)) for shard in shards]


def _shards(texts: Sequence[Corpus], most: int | None, stem: Path) -> list[Shard]:
    """Divide the work into files, whatever the number of processes, so a run can resume with any number."""
    total = sum(map(len, texts))
    wanted = min(total, most or total)
    size = int(np.clip(wanted // SHARDS, *SHARD_SENTENCES))
    shards: list[Shard] = []
    for corpus in texts:
        count = len(corpus) * wanted // total or 1
        for start in range(0, count, size):
            path = stem.with_name(f"{stem.name}-{len(shards):05}.arrow")
            shards.append(Shard(corpus, count, range(start, min(start + size, count)), path))
    return shards
