"""Real target tokens a second in supervised training, beside a stock Seq2SeqTrainer and Marian model.

Both read the same length-sorted batches of 2,000 tokens from a run's prepared pairs, with the same shape,
dropout, label smoothing and optimiser.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from harness import DEVICE, SHAPE, SHAPES, Clock, in_new_process, peak_megabytes
from transformers import MarianConfig, MarianMTModel, Seq2SeqTrainer, Seq2SeqTrainingArguments

from hf_runmt import Corpora, RunmtTrainer, RunmtTrainingArguments, new_model
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.objectives import Supervised
from hf_runmt.planning.sizes import SAMPLED_SOFTMAX, Hardware
from hf_runmt.training.feed import Reader

WARM_UP = 5


def marian(size: int, width: int, layers: int, heads: int) -> MarianMTModel:
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    both = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
    special = {"pad_token_id": 0, "decoder_start_token_id": 1, "eos_token_id": 2}
    return MarianMTModel(
        MarianConfig(vocab_size=size, d_model=width, activation_function="relu", **both, **special)
    )


def measure(args: argparse.Namespace, ours: bool, bf16: bool, sampled: float) -> tuple[float, float]:
    corpora, clock, (_, width, layers, heads) = Corpora(args.run / "data"), Clock(), SHAPES[args.shape]
    objective, steps = Supervised(*corpora.languages[:2]), WARM_UP + args.steps
    stream = Reader(objective, corpora.covering(objective.reads)).stream(corpora.vocabulary, 42)
    batches = [[side.closed() for side in stream[number]] for number in range(steps)]
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {
            "max_steps": steps,
            "bf16": bf16,
            "use_cpu": DEVICE == "cpu",
            "disable_tqdm": True,
        }
        options |= {"output_dir": folder, "save_strategy": "no", "label_smoothing_factor": 0.1}
        if ours:
            settings = ModelSettings(width, 4 * width, layers, layers, heads, "relu", sampled_softmax=sampled)
            model, arguments = new_model(corpora, settings), RunmtTrainingArguments(**options)
            trainer = RunmtTrainer(model, arguments, train_dataset=corpora, objectives=[objective])
        else:
            model = marian(len(corpora.tokenizer), width, layers, heads)
            labels = [target.ids.masked_fill(~target.mask, -100) for _, target in batches]
            rows = [
                {"input_ids": source.ids, "attention_mask": source.mask, "labels": label}
                | {"decoder_input_ids": model.prepare_decoder_input_ids_from_labels(label)}
                for (source, _), label in zip(batches, labels, strict=True)
            ]
            arguments = Seq2SeqTrainingArguments(
                per_device_train_batch_size=1, train_sampling_strategy="sequential", **options
            )
            trainer = Seq2SeqTrainer(model, arguments, train_dataset=rows, data_collator=lambda rows: rows[0])
        trainer.add_callback(clock)
        trainer.train()
    tokens = sum(int(target.lengths.sum()) for _, target in batches[WARM_UP:])
    return tokens / (clock.times[-1] - clock.times[WARM_UP - 1]), peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default=SHAPE)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    bf16 = Hardware.here().bf16
    cases = {"stock, fp32": (False, False, 1), "ours, fp32": (True, False, 1)}
    cases |= {"stock, bf16": (False, True, 1)} if bf16 else {}
    for name, case in (cases | {"ours, as planned": (True, bf16, SAMPLED_SOFTMAX)}).items():
        print(
            "{}: {:,.0f} tokens/s in {:.0f} MB".format(name, *in_new_process(measure, args, *case)),
            flush=True,
        )


if __name__ == "__main__":
    main()
