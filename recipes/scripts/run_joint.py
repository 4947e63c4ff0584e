"""Does one M-step with JointTrainer, on weighted pairs from anywhere.

    python run_joint.py --model_name_or_path runs/fa-es --train_file pairs.jsonl --output_dir out

Each JSON line has source, target, source_language and target_language, and may have weight and synthetic.
"""

from dataclasses import dataclass

from datasets import Dataset
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, HfArgumentParser, Seq2SeqTrainingArguments

import hf_runmt.auto  # noqa: F401
from hf_runmt import JointTrainer


@dataclass
class ScriptArguments:
    model_name_or_path: str
    train_file: str
    validation_file: str | None = None
    real_share: float = 0.25


def main() -> None:
    script, args = HfArgumentParser((ScriptArguments, Seq2SeqTrainingArguments)).parse_args_into_dataclasses()
    trainer = JointTrainer(
        AutoModelForSeq2SeqLM.from_pretrained(script.model_name_or_path),
        args,
        train_dataset=Dataset.from_json(script.train_file),
        eval_dataset=script.validation_file and Dataset.from_json(script.validation_file),
        processing_class=AutoTokenizer.from_pretrained(script.model_name_or_path),
        real_share=script.real_share,
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
    if script.validation_file:
        trainer.save_metrics("eval", trainer.evaluate())


if __name__ == "__main__":
    main()
