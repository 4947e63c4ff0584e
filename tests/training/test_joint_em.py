"""Whole runs of joint EM, through the command line."""

import json
import subprocess
import sys

import pytest
import toy
from datasets import Dataset
from toy import assert_refused

from hf_runmt import JointTrainer, Translator, UserError
from hf_runmt.training.joint import e_step, history

TINY = ["--d_model", 32, "--encoder_layers", 1, "--decoder_layers", 1, "--round_tokens", 600]
SHORT = ["--max_steps", 80, "--iterations", 2, "--iteration_sentences", 60, "--eval_strategy", "no"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joint")

    def named(flag, languages, count, seed):
        paths = {
            name: toy.write(folder / f"{seed}.{name}", toy.lines(name, count, seed)) for name in languages
        }
        return [flag, *(f"{name}={path}" for name, path in paths.items())]

    return {
        "pairs": named("--parallel", ["aa", "bb"], 300, 1),
        "few": named("--parallel", ["aa", "bb"], 50, 2),
        "reference": named("--parallel", ["aa", "cc"], 300, 3),
        "test": named("--test", ["aa", "bb"], 20, 4),
        **{name: named("--mono", [name], 300, seed) for seed, name in enumerate(toy.LANGUAGES, 5)},
    }


@pytest.fixture
def command(files):
    return lambda names: ["train", *(word for name in names.split() for word in files[name]), *TINY]


def records(folder):
    return json.loads((folder / "iterations.json").read_text())


def synthetic(folder, iteration):
    paths = sorted((folder / "iterations" / str(iteration) / "pairs").iterdir())
    return [row for path in paths for row in Dataset.from_file(str(path))]


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_pairs_and_plain_text_choose_joint_em_and_it_learns(cli, command, tmp_path):
    status, out, err = cli(
        *command("pairs aa bb test"), "--max_steps", 300, "--dropout", 0, "--output_dir", tmp_path
    )
    assert status == 0
    assert "Plan: joint" in err
    assert all(phrase in out for phrase in ("Validation scores", "TER", "kept", "Test scores"))
    first, *_, last = records(tmp_path)
    assert [row["sentences"] for row in last["validation"]] == [15, 15]  # held out
    assert last["models"][""]["score"] > first["models"][""]["score"]
    assert min(row["bleu"] for row in json.loads((tmp_path / "scores.json").read_text())) > 80
    assert last["validation"][0]["synthetic_pairs"] > last["validation"][0]["unusable_pairs"]


def test_two_models_each_train_on_what_the_other_wrote(cli, command, files, tmp_path, monkeypatch):
    trained, init = [], JointTrainer.__init__

    def watched(self, *args, **options):
        init(self, *args, **options)
        trained.append(([o.label for o in self.objectives if o.translates], self.train_dataset.to_list()))

    monkeypatch.setattr(JointTrainer, "__init__", watched)
    options = ["--separate_models", "--k", 1, "--sample", "false", "--max_steps", 200]
    assert cli(*command("pairs aa bb test"), *SHORT, *options, "--output_dir", tmp_path)[0] == 0
    steps = [(iteration, *direction) for iteration in (0, 1) for direction in [("aa", "bb"), ("bb", "aa")]]
    for (before, source, target), (labels, rows) in zip(steps, trained, strict=True):
        assert labels == [f"supervised_{source}-{target}", f"synthetic_{source}-{target}"]
        other = Translator.from_pretrained(
            tmp_path / records(tmp_path)[before]["models"][f"{target}-{source}"]["folder"]
        )
        assert other.directions == [(target, source)]
        found = other.unguarded().candidates([row["target"] for row in rows], target, source)
        assert [row["source"] for row in rows] == [best.text for best, *_ in found]
        assert [row["score"] for row in rows] == pytest.approx([best.score for best, *_ in found], abs=1e-3)

    translate, lines = Translator.from_pretrained(tmp_path), toy.lines("bb", 3, 9)
    expected = Translator.from_pretrained(tmp_path / "bb-aa")(lines, "bb", "aa")
    assert translate(lines, "BB", "aa") == expected
    text = toy.write(tmp_path / "text", lines)
    assert cli("translate", tmp_path, text, "--from", "bb", "--to", "aa")[1].splitlines() == expected
    scores = json.loads(cli("evaluate", tmp_path, *files["test"], "--json")[1])["scores"]
    assert [row["bleu"] for row in scores] == [
        row["bleu"] for row in json.loads((tmp_path / "scores.json").read_text())
    ]
    with pytest.raises(UserError, match="only from aa to bb and from bb to aa"):
        translate(lines, "bb", "bb")


def test_a_worse_iteration_never_replaces_a_better_model(cli, command, tmp_path, monkeypatch):
    scores, score = (value for value in [10, 30, 20, 30, 99] for _ in range(2)), history.score_output

    def scripted(*args, **options):
        return score(*args, **options) | dict.fromkeys(["bleu", "chrf"], next(scores))

    monkeypatch.setattr(history, "score_output", scripted)
    options = ["--max_steps", 24, "--iterations", 5, "--patience", 2]
    assert cli(*command("pairs aa bb"), *SHORT, *options, "--output_dir", tmp_path)[0] == 0
    assert len(records(tmp_path)) == 4
    models = [weights(tmp_path / "iterations" / number / "model") for number in "123"]
    assert [weights(tmp_path) == model for model in models] == [True, False, False]


def test_an_interrupted_run_resumes_inside_the_iteration(cli, command, tmp_path, monkeypatch):
    monkeypatch.setattr(e_step, "SHARD_SENTENCES", (30, 30))
    words = [*command("pairs aa bb"), *SHORT, "--sample", "--save_steps", 10]
    assert cli(*words, "--output_dir", tmp_path / "whole")[0] == 0
    calls = {"e": 0, "m": 0}

    def interrupted(function, kind, at):
        def call(*args, **options):
            calls[kind] += 1
            if calls[kind] == at:
                raise KeyboardInterrupt
            return function(*args, **options)

        return call

    monkeypatch.setattr(e_step, "back_translate", interrupted(e_step.back_translate, "e", 4))
    monkeypatch.setattr(JointTrainer, "compute_loss", interrupted(JointTrainer.compute_loss, "m", 12))
    assert [cli(*words, "--output_dir", tmp_path / "resumed")[0] for _ in range(3)] == [130, 130, 0]
    steps = sum(
        json.loads(path.read_text())["global_step"]
        for path in tmp_path.glob("whole/iterations/*/trainer_state.json")
    )
    assert calls == {"e": 8 + 1, "m": steps + 2}  # Only the cut shard, and the steps since the checkpoint.
    assert records(tmp_path / "resumed") == records(tmp_path / "whole")
    assert weights(tmp_path / "resumed/iterations/2/model") == weights(tmp_path / "whole/iterations/2/model")


@pytest.mark.parametrize("options", [[], ["--separate_models"]])
def test_plain_text_on_one_side(cli, command, tmp_path, options):
    assert cli(*command("pairs bb"), *SHORT, *options, "--output_dir", tmp_path)[0] == 0
    assert {(row["source_language"], row["target_language"]) for row in synthetic(tmp_path, 1)} == {
        ("aa", "bb")
    }
    assert sorted(Translator.from_pretrained(tmp_path).directions) == [("aa", "bb"), ("bb", "aa")]


def test_no_iterations_is_the_baseline(cli, command, tmp_path):
    assert cli(*command("pairs aa"), "--max_steps", 8, "--iterations", 0, "--output_dir", tmp_path)[0] == 0
    assert weights(tmp_path) == weights(next(tmp_path.glob("stages/*/model")))
    assert len(records(tmp_path)) == 1


def test_a_reference_corpus_trains_beside_the_weighted_pairs(cli, command, tmp_path):
    assert cli(*command("pairs reference bb"), *SHORT, "--output_dir", tmp_path / "run")[0] == 0
    log = json.loads((tmp_path / "run/iterations/1/trainer_state.json").read_text())["log_history"][0]
    assert {"loss/synthetic_aa-bb", "loss/synthetic_bb-aa", "loss/rabt_aa-cc-bb", "loss/xbt_aa-cc-bb"} <= set(
        log
    )
    assert cli("train", tmp_path / "run/recipe.yaml", "--output_dir", tmp_path / "again")[0] == 0
    assert weights(tmp_path / "again") == weights(tmp_path / "run")


def test_two_processes_share_the_e_step(command, tmp_path):
    words = [
        *command("pairs aa bb"),
        "--mono",
        f"aa={toy.write(tmp_path / 'more', toy.lines('aa', 300, 99))}",
        *SHORT,
        "--max_steps",
        8,
        "--k",
        1,
    ]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        *toy.loopback_rendezvous(),
    ]
    done = subprocess.run(
        [*launcher, "-m", "hf_runmt", *map(str, words), "--output_dir", tmp_path / "run"],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Validation scores") == 1
    assert len(synthetic(tmp_path / "run", 2)) == pytest.approx(120, abs=1)


@pytest.mark.parametrize(
    ("names", "options", "phrases"),
    [
        ("pairs aa cc", "--method joint", ["--mono text in cc", "--method runmt"]),
        ("pairs cc", "--iterations 2", ["iterations is a setting of joint EM", "runmt"]),
        ("pairs", "--batch_size 64", ["batch_size is a setting of joint EM", "supervised"]),
        ("pairs", "--patience 2", ["patience is a setting of joint EM"]),
        ("pairs aa", "--k 5 --beam 4 --sample false", ["k is 5", "beam of 4"]),
        ("pairs", "--method joint", ["--mono text in aa or bb"]),
        ("aa bb", "--method joint", ["--parallel"]),
        ("pairs aa", "--weights equal", ["softmax", "'equal'"]),
        ("pairs aa", "--pair aa,cc", ["--parallel text in aa and cc"]),
        ("pairs aa", "--method supervised --k 2", ["k is a setting of joint EM"]),
        ("pairs aa", "--max_steps 3 --iterations 9", ["9 iterations"]),
        ("pairs reference bb", "--separate_models", ["one model for every direction"]),
    ],
)
def test_bad_input_is_refused_before_training(cli, command, tmp_path, names, options, phrases):
    assert_refused(cli(*command(names), *options.split(), "--output_dir", tmp_path / "run"), *phrases)
    assert not (tmp_path / "run").exists()
