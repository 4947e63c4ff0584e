"""Rounds of objectives as the steps of a Transformers trainer."""

import collections
import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from accelerate.utils import broadcast_object_list, gather_object
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from transformers import PrinterCallback, ProgressCallback, Seq2SeqTrainingArguments

from hf_runmt.answerers import Answerer, ByModel, WordByWord
from hf_runmt.answerers.wrappers import Remembering, Shared
from hf_runmt.backbones import Backbone, backbone_for
from hf_runmt.backbones.native.family import NativeBackbone
from hf_runmt.backbones.native.products import fast_products
from hf_runmt.data.batches import Pairs
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.vocabulary import token_strings
from hf_runmt.evaluation.diagnostics import diagnose, diagnose_masked
from hf_runmt.evaluation.tables import DIAGNOSTICS, route, warnings
from hf_runmt.evaluation.validation import validate
from hf_runmt.lexicon.spelling import shared_parts
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.model.sampling import Sampler
from hf_runmt.objectives import Generating, Objective, Supervised
from hf_runmt.publishing.cards import Training
from hf_runmt.training.arguments import RunmtTrainingArguments, refuse_unsupported_launch
from hf_runmt.training.budget import Pacer
from hf_runmt.training.callbacks import FiniteGradients, Progress, WholeRounds
from hf_runmt.training.checkpoints import CheckpointingTrainer, Stopper
from hf_runmt.training.feed import Feed, MicroBatch, Reader
from hf_runmt.training.guiding import Guiding
from hf_runmt.training.muon import Muon
from hf_runmt.training.pushing import PublishingTrainer
from hf_runmt.training.recombining import Recombining
from hf_runmt.training.rewriting import Rewriter
from hf_runmt.training.variants import Variants
from hf_runmt.translator import Translator

logger = logging.getLogger(__name__)

DIAGNOSED_LINES = 100  # of each validation set, which keeps a validation to seconds
# Target tokens in a forward pass, at width 256 or more. Rules of thumb, which bound its memory.
CPU_PASS, GPU_PASS = 1100, 8192


class RoundTrainer(CheckpointingTrainer, PublishingTrainer):
    """What both trainers share: rounds of objectives take the place of batches from one dataset.

    The optimiser, schedule, precision, logging, checkpoints and processes are those of the parent.

    Args:
        answerer: Answers the objectives' requests in place of the model.
        title: Shown with the progress.
        links: The words that translate each other, which the setting `variants` may replace.
        corpora: The prepared text, which `softmax_tokens`, `recombine` and `guide_attention` need.
    """

    optimizer: Any

    def __init__(
        self,
        backbone: Backbone,
        args: Seq2SeqTrainingArguments,
        readers: Sequence[Reader],
        answerer: Answerer | None = None,
        title: str = "training",
        links: Lexicon | None = None,
        corpora: Corpora | None = None,
        **options: Any,
    ) -> None:
        _check(backbone, readers)
        if options.get("compute_metrics"):
            raise UserError("compute_metrics is for a stock Seq2SeqTrainer. This one has its own scores.")
        backbone.model.config.directions = getattr(backbone.model.config, "directions", [])
        refuse_unsupported_launch(args)
        if args.ddp_find_unused_parameters is None:  # Masked text skips the decoder, and others drop layers.
            whole = isinstance(backbone, NativeBackbone) and all(o.makes != "masked" for o, _ in readers)
            args.ddp_find_unused_parameters = not whole
        args.ignore_data_skip = True  # Batches are found from the step number, so none need replaying.
        super().__init__(backbone.model, args, **{"processing_class": backbone.tokenizer, **options})
        if args.n_gpu > 1:  # The parent would use DataParallel, which cannot split a round.
            args._n_gpu = 1
            logger.warning("Using one GPU. To use them all, start with accelerate launch or torchrun.")
        self.backbone, self.objectives = backbone, [reader.objective for reader in readers]
        rewriters = list(_rewriters(backbone, args, links, corpora))
        self._sampler = _sampler(backbone, args, corpora)
        answerer = answerer or ByModel(backbone)
        self._feed = Feed(readers, backbone.vocabulary, answerer, args, self.accelerator, rewriters)
        self._sums: dict[str, Tensor] = collections.defaultdict(lambda: torch.zeros(2, dtype=torch.float64))
        read = {id(corpus): corpus for reader in readers for corpus in reader.corpora}
        self._data = [(corpus.languages, len(corpus)) for corpus in read.values()]
        self._failing: dict[tuple[str, str], int] = {}
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.stopper, self._guard = Stopper(self.accelerator), FiniteGradients()
        self.add_callback(self._guard)
        self.add_callback(self.stopper)  # before the next, which holds back its save
        self.add_callback(WholeRounds(self._feed.timetable))
        pacers = (each for each in self.callback_handler.callbacks if isinstance(each, Pacer))
        self.add_callback(Progress(title, next(pacers, None)))

    def describe_training(self) -> Training:
        return Training([("training", self.args.max_steps, self.objectives)], self._data)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        if self.optimizer is None and getattr(self.args, "muon", False):
            _, options = self.get_optimizer_cls_and_kwargs(self.args)
            kind = torch.bfloat16 if self.args.bf16 else torch.float32
            shared = getattr(self.args, "shared_spelling", False)
            parts = shared_parts(token_strings(self.backbone.tokenizer)) if shared else None
            self.optimizer = Muon(self.model, kind, parts, weight_decay=self.args.weight_decay, **options)
        return super().create_optimizer(*args, **kwargs)

    def get_train_dataloader(self) -> DataLoader:
        trainer = self

        class FromCurrentStep(IterableDataset):
            def __iter__(self) -> Iterator[dict[str, MicroBatch]]:
                return ({"batch": batch} for batch in trainer._feed.starting_at(trainer.state.global_step))

        # Not prepared by accelerate, which would read ahead and share out what is already per process.
        # The private generator keeps the loader from drawing on the random state of training.
        return DataLoader(FromCurrentStep(), batch_size=None, collate_fn=dict, generator=torch.Generator())

    @fast_products()
    def training_step(self, model: Any, inputs: dict[str, MicroBatch], *args: Any, **kwargs: Any) -> Tensor:
        """A large micro-batch takes several passes. Only the last waits for the other processes."""
        micro, tokens = inputs["batch"], CPU_PASS if self.args.device.type == "cpu" else GPU_PASS
        for objective, term in zip(micro.objectives, micro.terms, strict=True):
            if isinstance(term.batch, Pairs):
                self._note_pairs(objective, term.batch)
            else:
                known = self.model.config.masked_languages
                known += [language for language in term.batch.languages if language not in known]
        *first, last = micro.passes(tokens * max(1, 256 // self.model.config.hidden_size))
        losses = []
        for part in first:
            with self.accelerator.no_sync(model):
                losses.append(super().training_step(model, {"batch": part}, *args, **kwargs))
        return sum(losses, super().training_step(model, {"batch": last}, *args, **kwargs))

    def compute_loss(self, model: Any, inputs: dict[str, MicroBatch], *_: Any, **__: Any) -> Tensor:
        micro = inputs["batch"]
        forward = functools.partial(model, sampler=self._sampler) if self._sampler else model
        total, sums = self.backbone.loss(forward, micro.terms)
        for objective, term, value in zip(micro.objectives, micro.terms, sums.tolist(), strict=True):
            if math.isfinite(value):
                self._sums[f"loss/{objective.label}"] += torch.tensor([value, term.batch.token_count])
            else:
                self._guard.culprit = f"The loss of {objective.label} is {value}"
        return total

    def _note_pairs(self, objective: Objective, pairs: Pairs) -> None:
        if isinstance(objective, Generating):
            usable = pairs.usable
            self._sums[f"unusable/{objective.label}"] += torch.tensor([(~usable).sum(), len(usable)])
        trained = self.model.config.directions
        direction = [pairs.source.language, pairs.target.language]
        if direction[0] != direction[1] and direction not in trained:
            trained.append(direction)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Adds each objective's mean loss per token, and the share of its translations that were unusable."""
        if "loss" in logs:
            sums: dict[str, Any] = collections.defaultdict(int)
            for key, value in gather_object(list(self._sums.items())):
                sums[key] = sums[key] + value
            logs |= {key: float(total / count) for key, (total, count) in sums.items() if count}
            self._sums.clear()
        super().log(logs, *args, **kwargs)

    def evaluate(
        self,
        eval_dataset: Sequence[Mapping[str, Sequence[str]]] | None = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
        num_beams: int | None = None,
    ) -> dict[str, float]:
        """Score every trained direction, and look for signs of failure. See `validate` and `diagnose`."""
        sets = self.eval_dataset if eval_dataset is None else eval_dataset
        translator = Translator(Remembering(Shared(ByModel(self.backbone)))).unguarded()
        beams = num_beams or self.args.generation_num_beams or 1
        translates = any(objective.translates for objective in self.objectives)
        with self.accelerator.autocast():
            scores = validate(translator, sets, beams) if translates else {}
            if translates:
                rows = diagnose(translator, sets, DIAGNOSED_LINES, beams)
            else:
                rows = diagnose_masked(self.backbone, sets, DIAGNOSED_LINES)
        for row in rows:
            where = "-".join(row[key] for key in ("source", "target") if key in row)
            scores |= {f"{name}_{where}": row[name] for name in DIAGNOSTICS if name in row}
        self._warn(rows)
        if "score" not in scores and self.args.metric_for_best_model in ("score", "eval_score"):
            # There was too little text to hold any out, so the latest weights are kept.
            self.args.metric_for_best_model, self.args.load_best_model_at_end = None, False
        # Every process must choose the same checkpoint, however its hardware rounds.
        (scores,) = broadcast_object_list([scores])
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        self.log(dict(metrics))
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _warn(self, diagnostics: Sequence[dict[str, Any]]) -> None:
        """Name each problem that shows for the second time running. A young model fails once in passing."""
        failing = {(route(row), row["problem"]): row for row in diagnostics if "problem" in row}
        self._failing = {key: self._failing.get(key, 0) + 1 for key in failing}
        if self.is_world_process_zero():
            for message in warnings([row for key, row in failing.items() if self._failing[key] == 2]):
                logger.warning("Step %d, %s", self.state.global_step, message)


class RunmtTrainer(RoundTrainer):
    """Trains one stage: rounds of `objectives` on prepared text.

    The other arguments are those of `Seq2SeqTrainer`.

    Args:
        train_dataset: What `prepare` returned. Its tokenizer is the model's.
        lexicon: Answers the objectives' requests word by word, in place of the model.
        answerer: Makes any other teacher, given the model's backbone.
        eval_dataset: Aligned sets, each `{language: lines}`. By default, those that `prepare` kept.
    """

    def __init__(
        self,
        model: Any,
        args: RunmtTrainingArguments,
        *,
        train_dataset: Corpora,
        objectives: Sequence[Objective],
        lexicon: Lexicon | None = None,
        answerer: Callable[[Backbone], Answerer] = ByModel,
        eval_dataset: Sequence[Mapping[str, Sequence[str]]] | None = None,
        **options: Any,
    ) -> None:
        backbone = backbone_for(model, train_dataset.tokenizer)
        super().__init__(
            backbone,
            args,
            [Reader(objective, train_dataset.covering(objective.reads)) for objective in objectives],
            WordByWord(backbone, lexicon, teaching=True) if lexicon else answerer(backbone),
            train_dataset=train_dataset,
            eval_dataset=train_dataset.validation if eval_dataset is None else eval_dataset,
            links=options.pop("links", lexicon),
            corpora=train_dataset,
            **options,
        )


def _rewriters(
    backbone: Backbone, args: Any, links: Lexicon | None, corpora: Corpora | None
) -> Iterator[Rewriter]:
    """Those that `args` asks for. The first needs a pair as it was written, and the last reads the result."""
    for kind, material in ((Recombining, corpora), (Variants, links), (Guiding, corpora)):
        if getattr(args, kind.setting, False):
            if material is None and kind is not Variants:
                raise UserError(f"{kind.setting} needs prepared text. Give it as corpora.")
            yield kind(backbone, material)  # type: ignore[arg-type]


def _sampler(backbone: Backbone, args: Any, corpora: Corpora | None) -> Sampler | None:
    """What draws the loss's tokens by their frequency in `corpora`, if `args` asks for that."""
    if not (drawn := getattr(args, "softmax_tokens", 0)):
        return None
    if corpora is None or not isinstance(backbone, NativeBackbone):
        raise UserError("softmax_tokens needs this package's own model, and prepared text. Leave it out.")
    counts = torch.zeros(backbone.model.language_tokens.shape)
    counts[list(map(backbone.language_index, corpora.languages))] = torch.tensor(corpora.token_counts).float()
    return Sampler.by_frequency(counts, drawn, backbone.model.embeddings.weight)


def _check(backbone: Backbone, readers: Sequence[Reader]) -> None:
    if not readers:
        raise UserError("There is nothing to train. Give at least one objective.")
    for objective, corpora in readers:
        if objective.makes not in backbone.trains:
            raise UserError(
                f"Models of type {backbone.model.config.model_type} cannot train {objective.name}."
            )
        for language in objective.languages:
            backbone.find(language)
        both_ways = not isinstance(objective, Supervised)
        ways = itertools.product(objective.languages, repeat=2)
        if not all(backbone.serves(*pair) for pair in ways if both_ways or pair == objective.reads):
            raise UserError(f"This model has one direction only, so it cannot train {objective.label}.")
        if (longest := max(len(corpus.rows_by_length) for corpus in corpora) - 1) >= backbone.positions:
            raise UserError(
                f"The data has sentences of {longest} tokens, and the model takes {backbone.positions - 1}. "
                "Prepare it with a lower max_length."
            )
