import random

import pytest
import torch
import toy
from datasets import Dataset, concatenate_datasets
from reference import Reference, assert_same
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

from hf_runmt import JointTrainer, UserError, new_model
from hf_runmt.backbones.base import Term
from hf_runmt.decoding import Engine
from hf_runmt.objectives import BackTranslation
from hf_runmt.training.joint.e_step import back_translate
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.rounds import answer_all


def pairs(source, target, count, seed, synthetic=False):
    rng = random.Random(seed)
    extra = {"weight": [rng.random() for _ in range(count)], "synthetic": [True] * count} if synthetic else {}
    return Dataset.from_dict(
        {
            "source": toy.lines(source, count, seed),
            "target": toy.lines(target, count, seed),
            "source_language": [source] * count,
            "target_language": [target] * count,
            **extra,
        }
    )


@pytest.fixture
def trainer_for(backbone, tmp_path):
    def make(dataset, model=backbone.model, arguments=(), **options):
        args = Seq2SeqTrainingArguments(str(tmp_path), use_cpu=True, save_strategy="no", **dict(arguments))
        return JointTrainer(
            model, args, train_dataset=dataset, processing_class=backbone.tokenizer, **options
        )

    return make


def first_loss(trainer):
    return trainer.compute_loss(trainer.model, next(iter(trainer.get_train_dataloader())))


def expected_loss(backbone, dataset, tag=()):
    sides = [
        [
            (
                row[f"{side}_language"],
                [*start, *backbone.encode_text([row[side]], row[f"{side}_language"])[0]],
            )
            for row in dataset
        ]
        for side, start in [("source", tag), ("target", ())]
    ]
    return Reference(backbone.model).loss(*sides, weights=[row.get("weight") or 1 for row in dataset])


def test_the_loss_is_equations_4_and_6(backbone, trainer_for):
    forward = concatenate_datasets([pairs("aa", "bb", 5, 1), pairs("aa", "bb", 12, 2, synthetic=True)])
    backward = concatenate_datasets([pairs("bb", "aa", 5, 1), pairs("bb", "aa", 30, 3, synthetic=True)])
    for directions in ([forward], [backward], [forward, backward]):
        trainer = trainer_for(concatenate_datasets(directions), real_share=0, batch_tokens=10_000)
        expected = sum(expected_loss(backbone, dataset) for dataset in directions) / len(directions)
        assert_same(first_loss(trainer), expected, backbone.model)


@pytest.mark.parametrize("ratio", [10, 100])
def test_real_pairs_keep_their_share_and_synthetic_ones_can_be_tagged(backbone, trainer_for, ratio):
    real, synthetic = pairs("aa", "bb", 2, 1), pairs("aa", "bb", 2 * ratio, 2, synthetic=True)
    trainer = trainer_for(
        concatenate_datasets([real, synthetic]), real_share=0.3, tagged=True, batch_tokens=10_000
    )
    tag = [backbone.vocabulary.mask_id]
    expected = 0.3 * expected_loss(backbone, real) + 0.7 * expected_loss(backbone, synthetic, tag)
    assert_same(first_loss(trainer), expected, backbone.model)


def test_one_translation_of_weight_one_is_back_translation(corpora, backbone, trainer_for):
    trainer_for(pairs("bb", "aa", 400, 1), arguments={"max_steps": 60, "learning_rate": 1e-2}).train()
    backbone.model.eval()
    text = toy.sentences(backbone, "bb")
    table = back_translate(
        Engine(backbone), text, "aa", JointSettings(("aa", "bb"), k=1, beam=1, weights="none")
    )
    objective = BackTranslation("bb", "aa")
    ((batch,),) = answer_all([objective.pairs(text)], Engine(backbone))
    assert batch.usable.all()
    expected = backbone.loss(backbone.model, [Term(batch, 1 / batch.token_count)])[0]
    assert_same(first_loss(trainer_for(Dataset(table), batch_tokens=10_000)), expected, backbone.model)


def test_a_plain_script_trains_by_epochs_and_evaluates(corpora, trainer_for):
    torch.manual_seed(0)
    arguments = {"num_train_epochs": 6, "per_device_train_batch_size": 20, "learning_rate": 1e-2}
    trainer = trainer_for(
        pairs("aa", "bb", 600, 1),
        new_model(corpora, toy.TINY),
        arguments,
        eval_dataset=pairs("aa", "bb", 30, 2),
    )
    assert trainer.train().global_step == 6 * 600 / 20
    assert trainer.evaluate()["eval_bleu_aa-bb"] > 40
    assert isinstance(trainer, Seq2SeqTrainer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": -1.0}, "weight -1.0"),
        ({"weight": float("nan")}, "weight nan"),
        ({"weight": "heavy"}, "weight 'heavy'"),
        ({"weight": 0.0}, "nothing to train"),
        ({"source": " "}, "nothing to train"),
        ({"source": "ba " * 300}, "nothing to train"),
        ({"target_language": "de"}, "Unknown language 'de'"),
        ({"target_language": "AA"}, "aa on both sides"),
    ],
)
def test_bad_pairs_are_named(trainer_for, change, message):
    with pytest.raises(UserError, match=message):
        trainer_for(Dataset.from_list([{**pairs("aa", "bb", 1, 1)[0], **change}]))


def test_a_missing_column_is_named(trainer_for):
    with pytest.raises(UserError, match="no column 'source_language'"):
        trainer_for(pairs("aa", "bb", 1, 1).remove_columns("source_language"))
