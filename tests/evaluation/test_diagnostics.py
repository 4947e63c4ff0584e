import json
import logging

import pytest
import torch
import toy
from transformers import TrainerCallback

from hf_runmt import RunmtTrainer, RunmtTrainingArguments, Translator, new_model
from hf_runmt.evaluation.diagnostics import diagnose
from hf_runmt.objectives import MLM, Supervised

TEXTS = [{name: toy.lines(name, 40, 7) for name in ("aa", "bb")}, {"cc": toy.lines("cc", 40, 8)}]


def word_for_word(line, source, target):
    table = {word: toy.WORDS[target][meaning] for meaning, word in toy.WORDS[source].items()}
    return " ".join(table.get(word, word) for word in line.lower().rstrip(".").split()).capitalize() + "."


class StandIn(Translator):
    directions = (("aa", "cc"), ("bb", "cc"), ("cc", "aa"))

    def __call__(self, lines, source, target, **_):
        return [self.writes(line, source, target) for line in lines]


@pytest.mark.parametrize(
    ("problem", "writes"),
    [
        (None, word_for_word),
        ("copying", lambda line, *_: line),
        ("looping", lambda *args: " ".join(word_for_word(*args).lower().split()[:2] * 4)),
        ("silent", lambda *_: ""),
        ("silent", lambda *_: "."),
        (
            "wrong language",
            lambda line, source, _: word_for_word(line, source, "bb" if source != "bb" else "aa"),
        ),
        ("meaningless", lambda _, source, target: " ".join(list(toy.WORDS[target].values())[10:14])),
    ],
)
def test_each_failure_is_named(backbone, problem, writes):
    translator = StandIn(backbone.model, backbone.tokenizer)
    translator.writes = writes
    rows = diagnose(translator, TEXTS, 40)
    assert [row.get("problem") for row in rows if "bt_bleu" in row] == [problem] * 2
    if problem is None:
        assert rows[0] == {
            "source": "aa",
            "target": "cc",
            "bt_bleu": pytest.approx(100),
            "off_target": 0,
            "copy_rate": 0,
            "repetition": 0,
            "length_ratio": 1,
            "agreement": pytest.approx(50, abs=30),  # bb's adjectives stay on the wrong side.
        }


def test_the_mask_does_not_hide_the_wrong_language(backbone):
    backbone.model.config.directions = [["aa", "cc"]]
    backbone.model.output_bias.data[
        backbone.encode_text([" ".join(toy.WORDS["bb"].values())], "bb")[0][2:]
    ] = 50
    translator = Translator(backbone.model, backbone.tokenizer)
    assert not set(toy.WORDS["bb"].values()) & set(" ".join(translator(TEXTS[0]["aa"], "aa", "cc")).split())
    assert diagnose(translator, TEXTS, 40)[0]["off_target"] > 0.9


def test_names_are_not_off_target(backbone):
    translator = StandIn(backbone.model, backbone.tokenizer)
    translator.writes = lambda line, *_: line
    backbone.model.foreign_tokens[:] = True
    name, words = (
        diagnose(translator, [{"aa": [line]}], 1)[0]["off_target"] for line in ("X Madrid", "X madrid")
    )
    assert name < 0.5 < words


def train(corpora, folder, objectives, *callbacks):
    torch.manual_seed(0)
    args = RunmtTrainingArguments(
        str(folder),
        max_steps=80,
        learning_rate=1e-2,
        eval_strategy="steps",
        eval_steps=20,
        save_strategy="no",
        use_cpu=True,
    )
    trainer = RunmtTrainer(
        new_model(corpora, toy.TINY),
        args,
        train_dataset=corpora,
        objectives=objectives,
        callbacks=list(callbacks),
    )
    trainer.train()
    return trainer


def test_training_logs_diagnostics_and_names_a_lasting_failure_once(corpora, tmp_path, caplog):
    logged = []

    class Silence(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            model.output_bias.data[model.config.eos_token_id] = 100

        def on_log(self, *_, logs, **__):
            logged.append(logs)

    with caplog.at_level(logging.WARNING, "hf_runmt"):
        train(corpora, tmp_path, [Supervised("aa", "bb", batch_size=8)], Silence)
    (message,) = caplog.messages
    assert message.startswith("Step 40, aa -> bb: The model is nearly silent")
    assert {"eval_off_target_aa-bb", "eval_copy_rate_aa-bb", "eval_length_ratio_aa-bb"} <= set(logged[0])


def test_masked_language_scores_follow_pretraining(corpora, tmp_path, cli):
    trainer = train(corpora, tmp_path, [MLM("cc", batch_size=64)])
    first, *_, last = (entry for entry in trainer.state.log_history if "eval_mlm_perplexity_cc" in entry)
    assert 1 < last["eval_mlm_perplexity_cc"] < first["eval_mlm_perplexity_cc"] < len(corpora.tokenizer) / 4
    assert last["eval_mlm_accuracy_cc"] > 0.25
    trainer.save_model()
    text = toy.write(tmp_path / "text", corpora.held_out[1]["cc"][:100])
    rows = json.loads(cli("evaluate", tmp_path, "--mono", f"cc={text}", "--num_beams", 1, "--json")[1])[
        "diagnostics"
    ]
    assert rows[-1]["mlm_perplexity"] == pytest.approx(last["eval_mlm_perplexity_cc"], rel=1e-4)
