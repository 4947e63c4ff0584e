"""What a run may do to the folder that it is given."""

import os

import pytest
import toy
from toy import assert_refused
from transformers import Trainer

TINY = "--d_model 16 --encoder_layers 1 --decoder_layers 1 --round_tokens 300 --num_beams 1 --max_steps 2"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def pairs(folder, seed=1):
    folder.mkdir(parents=True, exist_ok=True)
    files = [f"{name}={toy.write(folder / name, toy.lines(name, 60, seed))}" for name in ("aa", "bb")]
    return ["--parallel", *files, *TINY.split()]


@pytest.mark.parametrize("theirs", ['{"epoch": 3}', '{"format_version": 1}', "{}", "[1]", "not JSON"])
@pytest.mark.parametrize(("command", "name"), [("train", "run.json"), ("compare", "comparison.json")])
def test_another_tools_folder_is_refused_and_untouched(cli, tmp_path, command, name, theirs):
    words = pairs(tmp_path / "data")
    (tmp_path / name).write_text(theirs)
    before = contents(tmp_path)
    assert_refused(cli(command, *words, "--test", *words[1:3], "--output_dir", tmp_path), "already holds")
    assert contents(tmp_path) == before


def test_text_put_beside_the_prepared_data_survives_being_trained_on(cli, tmp_path):
    run = tmp_path / "run"
    assert cli("prepare", *pairs(tmp_path), "--output_dir", run)[0] == 0
    words = pairs(run / "data", seed=2)
    pairs(run / "data/aa-bb"), pairs(run / "data.incomplete")
    mine = {path: text for path, text in contents(run).items() if path.name in ("aa", "bb")}
    assert cli("train", *words, "--output_dir", run)[0] == 0
    assert len(mine) == 6
    assert {path: path.read_bytes() for path in mine} == mine


def test_a_file_managers_clutter_is_ignored(cli, tmp_path):
    run, words = tmp_path / "run", [*pairs(tmp_path), "--output_dir", tmp_path / "run"]
    for folder in (run, tmp_path / "served"):
        folder.mkdir()
        (folder / "Thumbs.db").write_bytes(b"\0")
    assert cli("train", *words)[0] == 0
    for folder in [run, *(path for path in run.rglob("*") if path.is_dir())]:
        (folder / ".DS_Store").write_bytes(b"\0")
    for name in ("config.json", "scores.json", "README.md"):
        (run / name).unlink()
    assert [cli(*each)[0] for each in (["train", *words], ["export", run, tmp_path / "served"])] == [0, 0]


def test_a_finished_run_without_its_weights_says_how_to_get_them_back(cli, tmp_path):
    words, weights = [*pairs(tmp_path), "--output_dir", tmp_path / "run"], tmp_path / "run/model.safetensors"
    assert cli("train", *words)[0] == 0
    before = weights.read_bytes()
    weights.unlink()
    assert_refused(cli("train", *words), "weights are gone", "config.json")
    (tmp_path / "run/config.json").unlink()
    assert (cli("train", *words)[0], weights.read_bytes()) == (0, before)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664)])
def test_every_file_follows_the_umask(cli, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        assert cli("train", *pairs(tmp_path), "--output_dir", tmp_path / "run")[0] == 0
    finally:
        os.umask(before)
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file() and path.name != ".lock"]
    assert {path.name for path in files if path.stat().st_mode & 0o777 != mode} == set()


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "trainer_state.json", "rng_state.pth"])
def test_a_checkpoint_that_is_cut_short_gives_way_to_the_one_before(cli, tmp_path, monkeypatch, name):
    words = [*pairs(tmp_path), "--max_steps", 6, "--save_steps", 2, "--eval_strategy", "no", "--output_dir"]
    assert cli("train", *words, tmp_path / "whole")[0] == 0
    steps, step = [], Trainer.training_step

    def interrupted(self, *args, **options):
        steps.append(self.state.global_step)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return step(self, *args, **options)

    monkeypatch.setattr(Trainer, "training_step", interrupted)
    assert cli("train", *words, tmp_path / "run")[0] == 130
    (cut,) = tmp_path.glob(f"run/stages/*/checkpoint-4/{name}")
    cut.write_bytes(cut.read_bytes()[:-40])
    assert cli("report", tmp_path / "run")[0] == 0
    status, _, err = cli("train", *words, tmp_path / "run")
    assert (status, "checkpoint-4 is damaged" in err, steps[5:]) == (0, True, [2, 3, 4, 5])
    assert len({(tmp_path / run / "model.safetensors").read_bytes() for run in ("whole", "run")}) == 1
