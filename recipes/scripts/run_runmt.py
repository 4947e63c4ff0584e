"""Learns a third language from pairs in two others, with RunmtTrainer and no recipe.

    python run_runmt.py --source en train.en --reference fr train.fr --target es mono.es \
        --output_dir out --max_steps 500 --learning_rate 3e-3
"""

from dataclasses import dataclass, field
from pathlib import Path

from transformers import HfArgumentParser, set_seed

from hf_runmt import DataSettings, Lexicon, RunmtTrainer, RunmtTrainingArguments, new_model, prepare
from hf_runmt.objectives import RABT, XBT, BackTranslation, Denoising, Supervised


@dataclass
class DataArguments:
    source: list[str] = field(metadata={"help": "A language and its side of the pairs."})
    reference: list[str] = field(metadata={"help": "A language and the other side."})
    target: list[str] = field(metadata={"help": "The language to learn, and plain text in it."})


def main() -> None:
    data_args, args = HfArgumentParser((DataArguments, RunmtTrainingArguments)).parse_args_into_dataclasses()
    (s, s_file), (r, r_file), (t, t_file) = data_args.source, data_args.reference, data_args.target
    data = DataSettings(parallel=[{s: Path(s_file), r: Path(r_file)}], mono=[{t: Path(t_file)}])
    with args.main_process_first(local=False):
        corpora = prepare(data, Path(args.output_dir) / "data")
    lexicon = Lexicon.induce(corpora, [(s, t), (r, t)])
    set_seed(args.seed)
    model = new_model(corpora, lexicon=lexicon)
    objectives = [
        *(Denoising(language, batch_size=32) for language in (s, r, t)),
        *(Supervised(*direction, batch_size=32) for direction in [(s, r), (r, s)]),
        *(BackTranslation(*hop) for hop in [(s, t), (t, s), (r, t), (t, r)]),
        RABT(s, r, t),
        XBT(s, r, t),
    ]
    for answers in (lexicon, None):  # The lexicon translates for the objectives, and then the model does.
        trainer = RunmtTrainer(model, args, train_dataset=corpora, objectives=objectives, lexicon=answers)
        trainer.train()
    trainer.save_model()
    trainer.save_metrics("eval", trainer.evaluate())


if __name__ == "__main__":
    main()
