import io
import json
import select
import shutil
import subprocess
import sys

import filelock
import pytest
import toy
import yaml
from toy import assert_refused

from hf_runmt import Translator, score
from hf_runmt.cli import main
from hf_runmt.cli import translate as translate_command
from hf_runmt.training.trainer import RunmtTrainer
from hf_runmt.translator import Translation

TINY = ["--d_model", "32", "--encoder_layers", "1", "--decoder_layers", "1", "--metrics", "bleu"]
UNVALIDATED = ["--eval_strategy", "no"]  # A model this young decodes to its length limit, which is slow.


def flags(data):
    def named(files):
        return [f"{language}={path}" for language, path in files.items()]

    return [
        "--parallel",
        *named(data.parallel[0]),
        "--mono",
        *named(data.mono[0]),
        "--test",
        *named(data.test[0]),
        *TINY,
        "--deduplicate=false",
    ]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "toy"
    assert main(["train", *flags(data), "--max_steps", "240", "--output_dir", str(folder)]) == 0
    return folder


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_tiny_model_learns_a_third_language_with_no_pairs_in_it(run):
    scores = {(row["source"], row["target"]): row for row in json.loads((run / "scores.json").read_text())}
    assert len(scores) == 6
    assert min(scores[direction]["bleu"] for direction in [("aa", "cc"), ("cc", "aa"), ("cc", "bb")]) > 70
    # Only the model can put bb's adjectives after the noun.
    assert scores["cc", "bb"]["bleu"] > scores["cc", "bb"]["lexicon_bleu"] + 20


def test_evaluate_repeats_the_runs_scores(cli, run, data):
    files = [f"{language}={path}" for language, path in data.test[0].items()]
    _, out, _ = cli("evaluate", run, "--test", *files, "--json")
    assert [row["bleu"] for row in json.loads(out)["scores"]] == [
        row["bleu"] for row in json.loads((run / "scores.json").read_text())
    ]
    _, table, _ = cli("evaluate", run, "--test", *files[:2])
    assert "bb -> aa" in table
    assert "tok:13a" in table


def test_evaluate_takes_more_references_other_routes_and_plain_text(cli, run, data, tmp_path):
    files = [f"{language}={path}" for language, path in data.test[0].items()]
    a, b, c = (path.read_text().splitlines() for path in data.test[0].values())
    other, translate = toy.lines("cc", len(c), 99), Translator.from_pretrained(run)
    more = ["--via", "bb", "--agree", "bb", "--metrics", "chrf", "--json"]
    rows = json.loads(
        cli("evaluate", run, "--test", *files, f"cc={toy.write(tmp_path / 'c', other)}", *more)[1]
    )
    found = [row["chrf"] for row in rows["scores"] if (row["source"], row["target"]) == ("aa", "cc")]
    routes = [{}, {"via": "bb"}, {"agree": {"bb": b}}]
    assert found == [score(translate(a, "aa", "cc", **route), [c, other], "cc")["chrf"] for route in routes]
    status, out, err = cli("evaluate", run, "--mono", files[2])
    assert (status, err) == (0, "")
    assert [line.split()[:3] for line in out.splitlines()[2:]] == [["cc", "->", "aa"], ["cc", "->", "bb"]]
    assert_refused(cli("evaluate", run), "--test", "--mono")
    assert_refused(cli("evaluate", run, "--test", *files[:2], "--agree", "cc"), "--agree cc needs")


def test_a_healthy_run_raises_no_alarm(run):
    rows = json.loads((run / "diagnostics.json").read_text())
    assert [row.get("problem") for row in rows] == [None] * 6


def test_translate(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr(translate_command, "LINES_AT_ONCE", 2)
    a, b = ([*toy.lines(name, 2, 5), "", *toy.lines(name, 2, 6)] for name in ("aa", "bb"))
    source, reference = toy.write(tmp_path / "a", a), toy.write(tmp_path / "b", b)
    translate, direction = Translator.from_pretrained(run), ["--from", "AA", "--to", "cc"]

    def lines(*words):
        status, out, err = cli("translate", run, *words)
        assert (status, err) == (0, "")
        return out.split("\n")[:-1]

    assert lines(source, *direction) == lines(*direction, source) == translate(a, "aa", "cc")
    assert lines(source, *direction, "--via", "bb") == translate(a, "aa", "cc", via="bb")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\r\n".join(a).encode("utf-8-sig"))))
    assert lines(*direction, "--num_beams", 1) == translate(a, "aa", "cc", num_beams=1)
    found = [
        json.loads(line)["translations"]
        for line in lines(source, *direction, "--agree", f"bb={reference}", "--n_best", 3, "--scores")
    ]
    expected = translate.candidates(a, "aa", "cc", agree={"bb": b}, n_best=3)
    assert [len(each) for each in found] == [3, 3, 1, 3, 3]
    assert [each[-1]["score"] for each in found] == pytest.approx(
        [each[-1].score for each in expected], abs=1e-3
    )


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        ("--parallel en=three fr=two", ["three has 3", "two has 2"]),
        ("--mono en=three fr=missing", ["missing", "No such file"]),
        ("--mono en=three fr=empty", ["empty"]),
        ("--mono en=three fr=latin", ["latin, line 2", "--encoding"]),
        ("--mono en=three fr=two --encoding latin-99", ["latin-99"]),
        ("--mono en=three", ["2 to 256 languages"]),
        ("--mono three", ["LANG=FILE"]),
        ("--parallel en=three --mono fr=two", ["--parallel", "two or more"]),
        ("--parallel en=three EN=three", ["twice"]),
        ("--mono en=three f!=two", ["not a language code"]),
        ("--mono en=three fr=two --test en=two de=two", ["'de'", "en, fr"]),
        ("--mono en=three fr=two --test en=two fr=three", ["two has 2"]),
        ("--mono en=three fr=two --learning_rat 1", ["Did you mean --learning_rate?"]),
        ("--mono en=three fr=two --max_steps many", ["max_steps", "'many'"]),
        ("--mono en=three fr=two --max_steps 1", ["max_steps must be at least 2"]),
        ("--mono en=three fr=two --learning_rate -1", ["learning_rate"]),
        ("--mono en=three fr=two --lr_scheduler_type curvy", ["curvy"]),
        ("--mono en=three fr=two --metric_for_best_model blue", ["blue"]),
        ("--mono en=three fr=two --num_train_epochs 2", ["use max_steps"]),
        ("--mono en=three fr=two --d_model 33", ["d_model"]),
        ("--mono en=three fr=two --method magic", ["magic", "unmt"]),
        ("--mono en=three fr=two --method supervised", ["--parallel"]),
        ("--mono en=three fr=two --max_length 1", ["3 too long"]),
        ("missing.yaml", ["missing.yaml"]),
    ],
)
def test_bad_training_input_gets_one_message_and_leaves_nothing(cli, tmp_path, monkeypatch, words, phrases):
    monkeypatch.chdir(tmp_path)
    for name, content in {
        "three": b"a b\nc d\ne f\n",
        "two": b"a b\nc d\n",
        "empty": b"",
        "latin": b"a\ncaf\xe9\n",
    }.items():
        (tmp_path / name).write_bytes(content)
    assert_refused(cli("train", *words.split(), "--output_dir", "out"), *phrases)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        ("two --from aa --to de", ["'de'", "aa, bb, cc"]),
        ("missing --from aa --to cc", ["missing"]),
        ("latin --from aa --to cc", ["latin, line 2"]),
        ("two --from aa --to cc --agree bb=one", ["two has 2", "one has 1"]),
        ("two --from aa --to cc --n_best 3 --num_beams 2", ["n_best"]),
        ("two --from aa --to cc --device toaster", ["toaster"]),
        ("two --from aa --to cc --beams 2", ["--beams"]),
        ("two --from aa", ["--to"]),
    ],
)
def test_bad_translation_input_gets_one_message_and_no_output(
    cli, run, tmp_path, monkeypatch, words, phrases
):
    monkeypatch.chdir(tmp_path)
    for name, content in {"one": b"a\n", "two": b"a\nb\n", "latin": b"a\ncaf\xe9\n"}.items():
        (tmp_path / name).write_bytes(content)
    assert_refused(cli("translate", run, *words.split()), *phrases)


def test_what_is_not_a_model_is_named(cli, run, tmp_path):
    text = toy.write(tmp_path / "text", ["a"])
    shutil.copytree(run, tmp_path / "cut")
    (tmp_path / "cut" / "model.safetensors").write_bytes((run / "model.safetensors").read_bytes()[:999])
    for model, phrase in [
        (tmp_path / "missing", "no such folder"),
        (tmp_path, "no finished model"),
        (tmp_path / "cut", "Cannot load"),
    ]:
        assert_refused(cli("translate", model, text, "--from", "aa", "--to", "cc"), str(model), phrase)


def test_nothing_is_overwritten(cli, run, data, tmp_path):
    before = snapshot(run)
    assert_refused(
        cli("train", *flags(data), "--max_steps", 9, "--output_dir", run), "different training settings"
    )
    other = toy.write_data(tmp_path, 100)
    assert_refused(cli("train", *flags(other), "--max_steps", 240, "--output_dir", run), "different text")
    assert_refused(cli("train", *flags(data), "--output_dir", tmp_path), "not a run")
    with filelock.FileLock(run / ".lock"):
        assert_refused(cli("train", *flags(data), "--max_steps", 240, "--output_dir", run), "Another run")
    for command in ([*flags(data), "--max_steps", 240, "--logging_steps", 3], [run / "recipe.yaml"]):
        status, out, _ = cli("train", *command, "--output_dir", run)
        assert status == 0
        assert "aa -> cc" in out
    assert snapshot(run) == before


def test_an_interrupted_run_and_the_saved_recipe_give_the_same_model(cli, data, tmp_path, monkeypatch):
    command = [*flags(data), "--max_steps", 12, "--save_steps", 2, *UNVALIDATED]
    assert cli("train", *command, "--output_dir", tmp_path / "whole")[0] == 0
    assert cli("train", tmp_path / "whole" / "recipe.yaml", "--output_dir", tmp_path / "again")[0] == 0
    steps, loss = [], RunmtTrainer.compute_loss

    def interrupted(self, *args, **kwargs):
        steps.append(self.state.global_step)
        if len(steps) in (4, 12):
            raise KeyboardInterrupt
        return loss(self, *args, **kwargs)

    monkeypatch.setattr(RunmtTrainer, "compute_loss", interrupted)
    folder = tmp_path / "resumed"
    assert cli("prepare", *flags(data), "--output_dir", folder)[0] == 0
    assert cli("train", *command, "--output_dir", folder)[0] == 130
    (next(folder.glob("stages/*")) / ".saving/checkpoint-4").mkdir(parents=True)  # as a kill leaves it
    assert [cli("train", *command, "--output_dir", folder)[0] for _ in range(2)] == [130, 0]
    assert steps[:5] == [0, 1, 2, 3, 2]
    assert (
        len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "again", "resumed")})
        == 1
    )


@pytest.mark.parametrize(
    ("method", "stages"), [("unmt", ["lexicon", "self-training"]), ("supervised", ["supervised"])]
)
def test_other_methods(cli, data, tmp_path, method, stages):
    status, _, _ = cli(
        "train",
        *flags(data),
        *UNVALIDATED,
        "--method",
        method,
        "--max_steps",
        120,
        "--output_dir",
        tmp_path / "run",
    )
    assert status == 0
    assert [
        stage["name"] for stage in yaml.safe_load((tmp_path / "run" / "recipe.yaml").read_text())["stages"]
    ] == stages
    scores = {
        (row["source"], row["target"]): row["bleu"]
        for row in json.loads((tmp_path / "run" / "scores.json").read_text())
    }
    assert len(scores) == (6 if method == "unmt" else 2)
    assert scores["aa", "cc" if method == "unmt" else "bb"] > 60


def test_quickstart_is_train_on_the_sample(cli, tmp_path):
    status, out, err = cli(
        "quickstart",
        "--output_dir",
        tmp_path / "run",
        "--max_steps",
        2,
        "--num_beams",
        1,
        *TINY,
        *UNVALIDATED,
    )
    assert status == 0
    assert "Plan: runmt for en, fr, es" in err
    assert all(phrase in out for phrase in ("en -> es", "es -> fr", "Mean BLEU", "\nes: "))
    assert yaml.safe_load((tmp_path / "run" / "recipe.yaml").read_text())["data"]["valid"] == []


def test_torchrun(data, tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        *toy.loopback_rendezvous(),
    ]
    command = [
        *launcher,
        "-m",
        "hf_runmt",
        "train",
        *flags(data),
        "--max_steps",
        "6",
        "--output_dir",
        tmp_path / "run",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("aa -> cc") == 1


def test_translate_answers_each_line_before_it_is_sent_the_next(run):
    command = [sys.executable, "-m", "hf_runmt", "translate", run, "--from", "aa", "--to", "cc"]
    lines, answers = toy.lines("aa", 2, 5), []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        for line in lines:
            print(line, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 120)[0]
            answers.append(process.stdout.readline().strip())
        assert "leaked" not in process.communicate()[1]
    assert answers == Translator.from_pretrained(run)(lines, "aa", "cc")


def test_a_line_past_the_limit_is_refused(cli, run, tmp_path):
    text = toy.write(tmp_path / "text", ["a", "b " * 500_001])
    assert_refused(
        cli("translate", run, text, "--from", "aa", "--to", "cc"), "line 2", "1,000,000 characters"
    )


def test_help_needs_no_torch():
    script = (
        "import sys; sys.modules['torch'] = None; from hf_runmt.cli import main; main(['train', '--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "--parallel LANG=FILE" in done.stdout


def test_a_translation_with_no_probability_is_still_json(cli, run, tmp_path, monkeypatch):
    found = [Translation("", float("-inf"), 1)]
    monkeypatch.setattr(Translator, "candidates", lambda self, lines, *_, **__: [found] * len(lines))
    out = cli(
        "translate", run, toy.write(tmp_path / "text", ["a"]), "--from", "aa", "--to", "cc", "--scores"
    )[1]
    assert json.loads(out) == {"translations": [{"text": "", "score": None, "tokens": 1, "flags": []}]}
