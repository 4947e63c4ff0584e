"""The M-step of joint EM: training on real pairs and weighted synthetic ones."""

import copy
import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datasets import Dataset
from torch import Tensor
from torch.nn import functional as F
from transformers import Seq2SeqTrainingArguments

from hf_runmt.backbones import Backbone, backbone_for
from hf_runmt.data.batches import Direction, Pairs, Sentences
from hf_runmt.data.corpora import Corpora, Corpus
from hf_runmt.data.weighted import open_pairs, read_pairs, write_pairs
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language
from hf_runmt.objectives import Objective, Supervised
from hf_runmt.training.feed import Reader
from hf_runmt.training.joint.settings import REAL_SHARE
from hf_runmt.training.trainer import RoundTrainer

logger = logging.getLogger(__name__)

ENCODED = ".encoded-pairs"  # the folder, in `output_dir`, of the tokenised `train_dataset`


@dataclass(frozen=True)
class Synthetic(Supervised):
    """Pairs whose sources a model wrote: the second sum of equations 4 and 6."""

    tagged: bool = field(default=False, kw_only=True)

    @property
    def label(self) -> str:
        return f"synthetic_{self.source}-{self.target}"

    def pairs(self, source: Sentences, target: Sentences, weights: Tensor | None = None) -> list[Pairs]:
        if self.tagged:
            ids = F.pad(source.ids, (1, 0), value=source.vocabulary.mask_id)
            source = source.with_ids(ids, source.lengths + 1)
        return super().pairs(source, target, weights)


class JointTrainer(RoundTrainer):
    """Trains on real and weighted synthetic pairs: an M-step of Ahmadnia et al.'s equations 4 and 6.

    A direction's loss is the weighted sum of its pairs' token losses, over their weighted count. The loss
    of several directions is their mean. The other arguments are those of `Seq2SeqTrainer`.

    Args:
        args: The training settings. In an epoch, every pair is read at least once.
        train_dataset: Text in the columns `source`, `target`, `source_language` and `target_language`,
            and optionally `weight` (default 1) and `synthetic` (default false).
        eval_dataset: The same, or aligned sets, each `{language: lines}`.
        processing_class: The model's tokenizer.
        real_share: The least share of a direction's loss that its real pairs get. 0 is the plain sum.
        tagged: Start each synthetic source with the mask token.
        batch_tokens, batch_size: The most padded tokens and sentences of each direction in a micro-batch.
            With neither, the size is `per_device_train_batch_size`.
        corpora: What `prepare` returned. It brings the tokenizer, more real pairs and validation text.
        directions: The directions to train. By default, all that `train_dataset` has.
        objectives: Other objectives, trained beside the pairs, on `corpora`.
    """

    def __init__(
        self,
        model: Any,
        args: Seq2SeqTrainingArguments,
        *,
        train_dataset: Dataset,
        eval_dataset: Any = None,
        processing_class: Any = None,
        real_share: float = REAL_SHARE,
        tagged: bool = False,
        batch_tokens: int | None = None,
        batch_size: int | None = None,
        corpora: Corpora | None = None,
        directions: Sequence[Direction] | None = None,
        objectives: Sequence[Objective] = (),
        **options: Any,
    ) -> None:
        if corpora is None and (processing_class is None or objectives):
            raise UserError("Give the tokenizer as processing_class. Other objectives also need corpora.")
        if not 0 <= real_share < 1:
            raise UserError(f"real_share must be from 0 to below 1, not {real_share}.")
        backbone = backbone_for(model, corpora.tokenizer if corpora else processing_class)
        folder = Path(args.output_dir) / ENCODED
        with args.main_process_first(local=False):
            if args.process_index == 0:
                longest = backbone.positions - 1 - tagged
                write_pairs(train_dataset, backbone.tokenizer, _namer(backbone), longest, folder)
        given = open_pairs(folder)
        if long := sum(corpus.dropped.get("too long", 0) for corpus in given.values()):
            logger.warning("%d pairs are too long for the model, and are left out.", long)
        if batch_tokens is None and batch_size is None:
            batch_size = args.per_device_train_batch_size
        readers: list[Reader] = []
        directions = directions or list(dict.fromkeys(kind[:2] for kind in given))
        for direction in directions:
            real = [corpus for kind, corpus in given.items() if kind == (*direction, False)]
            synthetic = [corpus for kind, corpus in given.items() if kind == (*direction, True)]
            real += [c for c in (corpora.corpora if corpora else ()) if set(direction) <= set(c.languages)]
            share = _real_share(real, synthetic, direction[1], real_share)
            kinds = Supervised(*direction), Synthetic(*direction, tagged=tagged)
            for kind, texts, part in zip(kinds, (real, synthetic), (share, 1 - share), strict=True):
                if texts:
                    tokens = math.ceil(part * (batch_tokens or 2**31))  # 2**31 stands for no limit.
                    size, weight = batch_size and math.ceil(part * batch_size), part / len(directions)
                    objective = dataclasses.replace(kind, weight=weight, batch_tokens=tokens, batch_size=size)
                    readers.append(Reader(objective, texts))
        if not readers:
            raise UserError("There is nothing to train: no pair has text on both sides and a weight above 0.")
        if args.max_steps < 1:
            args = copy.copy(args)
            batches = max(len(reader.stream(backbone.vocabulary, 0)) for reader in readers)
            steps = args.num_train_epochs * batches / args.world_size / args.gradient_accumulation_steps
            args.max_steps = math.ceil(steps)
        if corpora:
            readers += [Reader(objective, corpora.covering(objective.reads)) for objective in objectives]
            eval_dataset = corpora.validation if eval_dataset is None else eval_dataset
        sets = _aligned(eval_dataset, backbone)
        super().__init__(
            backbone,
            args,
            readers,
            train_dataset=train_dataset,
            eval_dataset=sets,
            corpora=corpora,
            **options,
        )

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        return super().evaluate(_aligned(eval_dataset, self.backbone), *args, **kwargs)


def _namer(backbone: Backbone) -> Callable[[str], str]:
    """A function that checks a language code and keeps the user's form, as corpora do, and not NLLB's."""
    return lambda code: backbone.find(code) and canonical_language(code)


def _real_share(real: Sequence[Corpus], synthetic: Sequence[Corpus], target: str, least: float) -> float:
    """The real pairs' share of the weighted target tokens, raised to `least`."""
    counts = [sum(corpus.predictions(target) for corpus in texts) for texts in (real, synthetic)]
    return max(counts[0] / sum(counts), least) if counts[0] else 0.0


def _aligned(dataset: Any, backbone: Backbone) -> Any:
    """Turn a `Dataset` of pairs into aligned sets, each `{language: lines}`. Anything else is kept."""
    if not isinstance(dataset, Dataset):
        return dataset
    sets: dict[tuple[str, str], dict[str, list[str]]] = {}
    for kind, rows in read_pairs(dataset, _namer(backbone)):
        texts = sets.setdefault(kind[:2], {kind.source: [], kind.target: []})
        texts[kind.source] += [source for source, _, _ in rows]
        texts[kind.target] += [target for _, target, _ in rows]
    return list(sets.values())
