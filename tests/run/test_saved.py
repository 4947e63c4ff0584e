"""What earlier releases saved. Each archive has a run that was stopped in its second stage, less its copies
of the code, the toy text that it read, and what its first stage's model made of five lines.
"""

import json
import tarfile
from pathlib import Path

import pytest

from hf_runmt import Translator

COMMAND = """train --parallel aa=aa bb=bb --mono cc=cc --d_model 8 --encoder_layers 1 --decoder_layers 1
    --max_position_embeddings 128 --vocab_size 320 --round_tokens 400 --max_steps 16 --output_dir run"""


@pytest.fixture(autouse=True, params=["format-1"])
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "saved" / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_a_model_translates_as_it_did():
    translator = Translator.from_pretrained("run/stages/1-lexicon/model", "cpu")
    found = translator.candidates(Path("aa").read_text().splitlines()[:5], "aa", "bb")
    expected = json.loads(Path("translations.json").read_text())
    assert [vars(best) for best, *_ in found] == [pytest.approx(each, abs=1e-3) for each in expected]


def test_a_stopped_run_goes_on_from_its_checkpoint_by_its_own_plan(cli):
    stage, plan = Path("run/stages/2-self-training"), Path("run/recipe.yaml").read_text()
    before = json.loads((stage / "checkpoint-4/trainer_state.json").read_text())["log_history"]
    status, _, errors = cli(*COMMAND.split())
    assert status == 0, errors
    after = json.loads((stage / "trainer_state.json").read_text())
    assert (after["global_step"], after["log_history"][: len(before)]) == (8, before)
    assert Path("run/recipe.yaml").read_text() == plan
