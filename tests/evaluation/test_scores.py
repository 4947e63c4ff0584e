import json
import math
import random
import subprocess
import sys

import pytest
import sacrebleu
import toy
from sacrebleu.significance import PairedTest
from toy import assert_refused
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments

from hf_runmt import TranslationMetric, Translator, UserError, compute_metrics_for, score
from hf_runmt.evaluation import sentences
from hf_runmt.evaluation.kept import shares_kept
from hf_runmt.evaluation.metrics import metric_for
from hf_runmt.evaluation.significance import paired_tests

REFERENCES = toy.lines("aa", 60, 1)


def spoiled(share, seed):
    rng = random.Random(seed)
    return [" ".join("x" if rng.random() < share else word for word in line.split()) for line in REFERENCES]


def test_scores_worked_out_by_hand():
    result = score(["a b c d e x"], [["a b c d e f"]], "en")
    assert result["bleu"] == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)
    assert result["ter"] == pytest.approx(100 / 6)
    assert "nw:2" in result["signatures"]["chrf++"]
    assert score(["a b c d e x"], [["a b c d e f"], ["z b c d e x"]], "en")["bleu"] == pytest.approx(100)
    assert score(["A b c d"], [["a b c d"]], "en", lowercase=True)["bleu"] == pytest.approx(100)
    assert score([""] * 3, [["a b"] * 3], "en", confidence=True)["bleu"] == 0


def test_intervals_survive_resamples_that_score_nothing():
    result = score(["a b c d", "x"], [["a b c d", "y"]], "en", confidence=True)
    assert result["confidence"]["bleu"] == pytest.approx(50)


def test_chinese_is_tokenised_as_chinese_unasked():
    assert score(["我们喜欢学习汉语。"], [["我们喜欢学习汉语。"]], "zh_CN")["bleu"] == pytest.approx(100)
    assert score(["我们喜欢学习英语。"], [["我们喜欢学习汉语。"]], "zh")["ter"] == pytest.approx(100 / 9)


def test_the_papers_bleu_is_an_option_and_is_labelled():
    texts = ["Asteapta putin, te rog frumos."], [["Aşteaptă puțin, te rog frumos."]], "ro"
    result = score(*texts, ["bleu", "tokenized_bleu"])
    assert result["bleu"] < 70 < result["tokenized_bleu"] == pytest.approx(100)
    assert "as in the papers" in result["signatures"]["tokenized_bleu"]
    assert "tokenized_bleu" not in score(*texts)


@pytest.mark.parametrize(
    ("references", "message"),
    [
        ([["a", "b"]], "1 translations against 2"),
        ([["a"], []], "1 translations against 0"),
        (["a"], "whole sets"),
    ],
)
def test_misaligned_references_are_refused(references, message):
    with pytest.raises(UserError, match=message):
        score(["a"], references, "en")


def test_intervals_narrow_with_the_square_root_of_the_test_set():
    small, large = (
        score(spoiled(0.2, 0) * n, [REFERENCES * n], "aa", ["chrf"], confidence=True) for n in (1, 9)
    )
    assert small["confidence"]["chrf"] / large["confidence"]["chrf"] == pytest.approx(3, rel=0.2)


def test_the_score_command_needs_no_torch_and_equals_sacrebleu(tmp_path):
    sides = spoiled(0.3, 0), REFERENCES, spoiled(0.1, 1)
    paths = [toy.write(tmp_path / str(number), lines) for number, lines in enumerate(sides)]
    paths[1].write_bytes(paths[1].read_text().strip().replace("\n", "\r\n").encode("utf-8-sig"))
    script = "import sys; sys.modules['torch'] = None; from hf_runmt.cli import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", script, "score", *paths, "--lang", "en", "--json"], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    for name, function in {
        "bleu": sacrebleu.corpus_bleu,
        "chrf": sacrebleu.corpus_chrf,
        "ter": sacrebleu.corpus_ter,
    }.items():
        assert result[name] == function(sides[0], sides[1:]).score
        assert 0 < result["confidence"][name] < 15
        assert "nrefs:2" in result["signatures"][name]


def test_the_score_command_names_mistakes(cli, tmp_path):
    one, two = toy.write(tmp_path / "one", ["a"]), toy.write(tmp_path / "two", ["a", "b"])
    assert_refused(cli("score", one, two, "--lang", "en"), "one has 1", "two has 2")
    assert_refused(cli("score", one, one, "--lang", "en", "--metrics", "blue"), "'blue'", "bleu")
    assert "100.0" in cli("score", two, two, "--lang", "en")[1]


def test_the_evaluate_module_takes_one_reference_or_several():
    hypotheses, other = spoiled(0.3, 0), spoiled(0.1, 1)
    found = TranslationMetric().compute(predictions=hypotheses, references=REFERENCES, language="aa")
    assert found == score(hypotheses, [REFERENCES], "aa")
    both = [list(row) for row in zip(REFERENCES, other, strict=True)]
    found = TranslationMetric("ter").compute(predictions=hypotheses, references=both, language="aa")
    assert found == score(hypotheses, [REFERENCES, other], "aa", ["ter"])


def test_compute_metrics_in_a_stock_trainer(backbone, tmp_path):
    model, tokenizer = backbone.model, backbone.tokenizer
    sources, targets = toy.lines("aa", 12, 1), toy.lines("bb", 12, 1)
    model.generation_config.num_beams = 1
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(
            str(tmp_path),
            use_cpu=True,
            predict_with_generate=True,
            generation_max_length=9,
            per_device_eval_batch_size=5,
        ),
        data_collator=DataCollatorForSeq2Seq(tokenizer, model),
        processing_class=tokenizer,
        compute_metrics=compute_metrics_for(tokenizer, "bb"),
    )
    rows = [
        dict(tokenizer(s, text_target=t, src_lang="aa", tgt_lang="bb"))
        for s, t in zip(sources, targets, strict=True)
    ]
    output = Translator(model, tokenizer).unguarded()(sources, "aa", "bb", length_ratio=0, length_slack=8)
    expected = score(output, [targets], "bb")
    assert trainer.evaluate(rows)["eval_chrf"] == pytest.approx(expected["chrf"])


def test_significance():
    def tested(baseline, system):
        return paired_tests(baseline, system, [REFERENCES], "aa")

    assert tested(spoiled(0.3, 0), spoiled(0.3, 0)) == {"gain": 0, "bootstrap": 1, "sign": 1}
    alike, unlike = tested(spoiled(0.3, 0), spoiled(0.3, 2)), tested(spoiled(0.4, 0), spoiled(0.05, 1))
    assert min(alike["bootstrap"], alike["sign"]) > 0.05 > max(unlike["bootstrap"], unlike["sign"])
    baseline = ["x x x"] * 7 + REFERENCES[7:]
    system = [*REFERENCES[:7], "x x x", *REFERENCES[8:]]
    assert tested(baseline, system)["sign"] == pytest.approx(2 * (math.comb(8, 0) + math.comb(8, 1)) / 2**8)


def test_a_blank_line_in_one_reference_is_a_missing_one(cli, tmp_path):
    lines = ["The cat sat on the mat.", "A dog ran over the hill."]
    files = [tmp_path / name for name in "abc"]
    for path, text in zip(files, [lines, lines, [lines[0], ""]], strict=True):
        path.write_text("\n".join(text) + "\n")
    scores = json.loads(cli("score", *files, "--lang", "en", "--metrics", "bleu,tokenized_bleu", "--json")[1])
    assert scores["bleu"] == scores["tokenized_bleu"] == pytest.approx(100)


@pytest.mark.parametrize("in_parallel", [False, True])
def test_intervals_signatures_and_p_values_are_sacrebleus(monkeypatch, in_parallel):
    monkeypatch.setattr(sentences, "PARALLEL_SECONDS", 0 if in_parallel else 1e9)
    first, second, *references = (toy.lines("aa", 251, seed) for seed in range(4))
    references[1][200] = None
    metrics = {name: metric_for(name, "aa")[0] for name in ("bleu", "chrf", "ter")}
    signatures, results = PairedTest([("a", first), ("b", second)], metrics, references, "bs")()
    ours = score(first, references, "aa", list(metrics), confidence=True)
    for name, key in zip(metrics, signatures, strict=True):
        assert ours["signatures"][name] == str(signatures[key])
        expected = results[key][0]
        assert (ours[name], ours["confidence"][name]) == pytest.approx(
            (expected.score, expected.ci), abs=1e-4
        )
    assert paired_tests(first, second, references, "aa")["bootstrap"] == results["BLEU"][1].p_value


def test_ter_equals_sacrebleus_within_its_band_and_beyond_it():
    rng, ours, theirs = random.Random(0), metric_for("ter", "en")[0], sacrebleu.TER()

    def words(count, kinds):
        return [f"w{rng.randrange(kinds)}" for _ in range(count)]

    cases = [[words(rng.randrange(15), 6) for _ in range(3)] for _ in range(100)]
    for lead in (20, 24, 26, 30):  # The best alignment runs this far from the diagonal.
        shared = words(35, 1000)
        cases.append([words(lead, 1000) + shared, shared + words(lead, 1000)])
    cases += [[words(count, 150) for count in (70, 90)] for _ in range(2)]
    for case in cases:
        hypothesis, *references = map(" ".join, case)
        found, expected = (each.sentence_score(hypothesis, references) for each in (ours, theirs))
        assert (found.num_edits, found.ref_length) == (expected.num_edits, expected.ref_length)


@pytest.mark.parametrize(
    ("language", "text", "reference", "noted"),
    [
        ("bbj", "É é bə̀ é wə́ tə.", "E\u0301 e\u0301 bə̀ e\u0301 wə́ tə.", "|unicode:NFC"),
        ("ja", "今日は雨が降っています。", "今日は雨が降っています。", "tok:char"),
        ("th", "วันนี้ฝนตกหนักมาก", "วันนี้ฝนตกหนักมาก", "tok:char"),
    ],
)
def test_a_perfect_translation_scores_100_in_any_form_and_script(language, text, reference, noted):
    scores = score([text], [[reference]], language)
    assert [round(scores[name]) for name in ("bleu", "chrf", "ter")] == [100, 100, 0]
    assert noted in scores["signatures"]["bleu"]
    assert 0 < score([text[:-2]], [[reference]], language)["ter"] < 50


def test_only_what_the_reference_copies_counts_as_kept():
    sources = ["Then Awa paid 20 to Issa in Mali on 3 May, at 7.", "Go."]
    references = ["Awa ye ۲۰ sara Issa ma Mali la, saba, 7.", "Taa."]
    shares = shares_kept(sources, ["Awa 20 3 May 77 Malien", "Taa."], references)
    assert shares == {"numbers_kept": 1 / 2, "names_kept": 1 / 3}
