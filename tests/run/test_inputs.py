"""Unusual but reasonable files and settings, each of which must train."""

import json
import os
import subprocess
import sys

import pytest
import toy
import yaml

from hf_runmt import Corpora, JointTrainer, Translator
from hf_runmt.evaluation.validation import validate

TINY = "--d_model 16 --encoder_layers 1 --decoder_layers 1 --round_tokens 300 --num_beams 1 --max_steps 8"


@pytest.fixture
def named(tmp_path):
    def call(flag, languages, count, seed=1):
        lines = {name: toy.lines(name, count, seed) for name in languages.split()}
        return [flag, *(f"{name}={toy.write(tmp_path / f'{seed}.{name}', lines[name])}" for name in lines)]

    return call


@pytest.fixture
def train(cli, tmp_path):
    def call(*words):
        status, _, err = cli("train", *TINY.split(), *words, "--output_dir", tmp_path / "run")
        assert status == 0, err
        return err

    return call


@pytest.mark.parametrize(
    ("pairs", "plain", "options", "method"),
    [(15, 0, [], "supervised"), (120, 200, [], "runmt"), (15, 9, ["--method", "joint"], "joint")],
)
def test_very_few_pairs(train, named, tmp_path, pairs, plain, options, method):
    mono = named("--mono", "aa bb", plain, 2) if plain else []
    assert f"Plan: {method}" in train(*named("--parallel", "aa bb", pairs), *mono, *options)
    assert sorted(Translator.from_pretrained(tmp_path / "run").directions) == [("aa", "bb"), ("bb", "aa")]


def test_pairs_with_plain_text_and_a_second_corpus(train, named):
    files = (
        named("--parallel", "aa bb", 260),
        named("--mono", "bb", 60, 2),
        named("--parallel", "aa cc", 260, 3),
    )
    assert "Plan: joint" in train(*files[0], *files[1], *files[2], "--max_steps", 40)


def test_one_beam_with_a_length_penalty(train, named, tmp_path):
    train(*named("--parallel", "aa bb", 60), "--length_penalty", 0.6)
    assert Translator.from_pretrained(tmp_path / "run").backbone.default_search().num_beams == 1


def test_every_validation_set_counts(train, named, tmp_path):
    valid = named("--valid", "aa bb", 5, 3) + named("--valid", "bb aa", 7, 4)
    train(*named("--parallel", "aa bb", 260), *named("--mono", "bb", 60, 2), *valid)
    rows = json.loads((tmp_path / "run/iterations.json").read_text())[0]["validation"]
    assert [row["sentences"] for row in rows] == [12, 12]
    translator, sets = Translator.from_pretrained(tmp_path / "run"), Corpora(tmp_path / "run/data").validation
    joined = [{name: sets[0][name] + sets[1][name] for name in ("aa", "bb")}]
    assert validate(translator, sets) == validate(translator, joined) != validate(translator, sets[:1])


@pytest.mark.parametrize(("options", "seeds"), [([], [45, 46, 47]), (["--seed", 1], [4, 5, 6])])
def test_each_m_step_has_its_own_seed(train, named, monkeypatch, options, seeds):
    found, start = [], JointTrainer.train
    monkeypatch.setattr(
        JointTrainer, "train", lambda self, **rest: found.append(self.args.seed) or start(self, **rest)
    )
    train(*named("--parallel", "aa bb", 260), *named("--mono", "bb", 60, 2), "--patience", 9, *options)
    assert found == seeds


def test_each_file_can_have_its_own_encoding(train, tmp_path):
    texts = {"ar": ["".join(chr(0x628 + ord(x) % 9) for x in line) for line in toy.lines("aa", 60, 1)]}
    texts["fr"] = [line.replace("o", "é") for line in toy.lines("bb", 60, 1)]
    (tmp_path / "old.ar").write_text("\n".join(texts["ar"]), "cp1256")
    files = f"ar={tmp_path / 'old.ar'}", f"fr={toy.write(tmp_path / 'new.fr', texts['fr'])}"
    train("--parallel", *files, "--encoding", "old.ar=cp1256")
    (held_out,) = Corpora(tmp_path / "run/data").held_out
    assert all(held_out[name] and set(held_out[name]) <= set(texts[name]) for name in texts)


def test_prepare_plans_for_the_processes_that_will_train(named, tmp_path):
    def sentences(processes):
        files = *named("--parallel", "aa bb", 260), *named("--mono", "bb", 60, 2), *TINY.split()
        command = [sys.executable, "-m", "hf_runmt", "prepare", *files, "--output_dir", tmp_path / processes]
        subprocess.run(command, env=os.environ | {"WORLD_SIZE": processes}, check=True, timeout=120)
        return yaml.safe_load((tmp_path / processes / "recipe.yaml").read_text())["joint"][
            "iteration_sentences"
        ]

    assert sentences("8") == pytest.approx(8 * sentences("1"), abs=8)
