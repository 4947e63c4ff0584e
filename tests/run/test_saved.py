"""What earlier releases saved, less its copies of the code, beside the toy text that it read.

`format-1` has a run that was stopped in its second stage. `format-1-more` has a finished run, a comparison
and a run that was stopped within joint EM. Each has what one of its models made of five lines.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import toy

from hf_runmt import Translator

SHAPE = """--parallel aa=aa bb=bb --d_model 8 --encoder_layers 1 --decoder_layers 1
--max_position_embeddings 128
    --vocab_size 320 --round_tokens 400"""
TESTED = f"{SHAPE} --test aa=test.aa bb=test.bb --metrics bleu"


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def call(name):
        with tarfile.open(Path(__file__).parents[1] / "saved" / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")

    monkeypatch.chdir(tmp_path)
    return call


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize(
    ("archive", "model", "lines"),
    [("format-1", "run/stages/1-lexicon/model", "aa"), ("format-1-more", "finished", "test.aa")],
)
def test_a_model_translates_as_it_did(unpack, archive, model, lines):
    unpack(archive)
    found = (
        Translator.from_pretrained(model)
        .unguarded()
        .candidates(Path(lines).read_text().splitlines()[:5], "aa", "bb")
    )
    expected = [each[0] if isinstance(each, list) else each for each in read("translations.json")]
    for (best, *_), saved in zip(found, expected, strict=True):
        assert {key: vars(best)[key] for key in saved} == pytest.approx(saved, abs=1e-3)


@pytest.mark.parametrize("data_deleted", [False, True])
def test_a_stopped_run_goes_on_from_its_checkpoint_by_its_own_plan(cli, unpack, data_deleted):
    unpack("format-1")
    stage, plan = Path("run/stages/2-self-training"), Path("run/recipe.yaml").read_text()
    before, tokens = (
        read(stage / "checkpoint-4/trainer_state.json"),
        read("run/data/tokenizer/tokenizer.json"),
    )
    if data_deleted:
        shutil.rmtree("run/data")
    status, _, errors = cli(*f"train {SHAPE} --mono cc=cc --max_steps 16 --output_dir run".split())
    assert status == 0, errors
    after = read(stage / "trainer_state.json")
    assert (after["global_step"], after["log_history"][: len(before["log_history"])]) == (
        8,
        before["log_history"],
    )
    assert Path("run/recipe.yaml").read_text() == plan
    assert read("run/tokenizer.json")["model"]["vocab"] == tokens["model"]["vocab"]


def test_a_run_stopped_within_joint_em_goes_on_with_its_clock(cli, unpack):
    unpack("format-1-more")
    records, clock = read("joint/iterations.json"), read("joint/clock.json")
    log = read("joint/iterations/2/checkpoint-2/trainer_state.json")["log_history"]
    command = (
        f"train {TESTED} --mono bb=plain --max_steps 16 --time_budget 9h --patience 9 --output_dir joint"
    )
    status, _, errors = cli(*command.split())
    assert status == 0, errors
    assert [each["models"] for each in read("joint/iterations.json")][:-2] == [
        each["models"] for each in records
    ]
    assert read("joint/iterations/2/trainer_state.json")["log_history"][: len(log)] == log
    assert read("joint/clock.json")["parts"]["/1/2/"] == clock["parts"]["/2/"]


def test_a_finished_run_keeps_its_results_and_its_recipe_trains(cli, unpack):
    unpack("format-1-more")
    before = {name: Path("finished", name).read_bytes() for name in ("model.safetensors", "scores.json")}
    for words in (f"{TESTED} --max_steps 8", "finished/recipe.yaml --data_dir ."):
        status, out, errors = cli("train", *words.split(), "--output_dir", "finished")
        assert (status, "aa -> bb" in out) == (0, True), errors
    assert {name: Path("finished", name).read_bytes() for name in before} == before
    assert cli("train", "joint/recipe.yaml", "--data_dir", ".", "--output_dir", "again")[0] == 0
    assert len(read("again/iterations.json")) == 4


def test_a_comparison_is_reported_and_is_not_trained_again(cli, unpack):
    unpack("format-1-more")
    before = read("comparison/comparison.json")
    assert cli("report", "comparison")[0] == 0
    assert "copy" in Path("comparison/report.html").read_text()
    status, _, errors = cli(
        *f"compare {TESTED} --max_steps 4 --systems default copy --output_dir comparison".split()
    )
    assert (status, "step" in errors.replace("steps of", "")) == (0, False), errors
    assert read("comparison/comparison.json") == before
    assert len(list(Path("comparison/.data").iterdir())) == 1


@pytest.mark.parametrize("name", ["run.json", "data/manifest.json"])
def test_a_newer_format_is_refused_by_name(cli, unpack, name):
    unpack("format-1-more")
    Path("finished", name).write_text(json.dumps(read(f"finished/{name}") | {"format_version": 99}))
    toy.assert_refused(cli(*f"train {TESTED} --max_steps 8 --output_dir finished".split()), name, "Upgrade")
