"""What a run may do to the folder that it is given."""

import pytest
import toy
from toy import assert_refused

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
