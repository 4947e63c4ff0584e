"""Time here is a count of training steps, so nothing depends on the machine's speed."""

import signal
import types

import pytest
import toy
from toy import assert_refused
from transformers import Trainer

from hf_runmt import UserError
from hf_runmt.evaluation.account import training_logs
from hf_runmt.run import running as runs
from hf_runmt.training import budget

TINY = "--d_model 16 --encoder_layers 1 --decoder_layers 1 --round_tokens 300 --num_beams 1 --logging_steps 1"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2h", 7200), ("1h30m", 5400), ("1.5 Hours", 5400), ("45 min", 2700), ("1d 5s", 86405)],
)
def test_durations(text, seconds):
    assert budget.seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "0m", "-1h", "1:30", "2 weeks"])
def test_a_duration_needs_a_unit(text):
    with pytest.raises(UserError, match="needs a unit"):
        budget.seconds_in(text)


@pytest.mark.parametrize("method", ["runmt", "joint"])
def test_the_whole_schedule_fits_the_budget_across_a_stop(cli, tmp_path, monkeypatch, method):
    steps, step = [], Trainer.training_step

    def slow(*args, **options):
        steps.append(0)
        if len(steps) == 13:
            signal.raise_signal(signal.SIGTERM)
        return step(*args, **options)

    monkeypatch.setattr(Trainer, "training_step", slow)
    for module in (budget, runs):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: 90 * len(steps)))
    data = toy.write_data(tmp_path, 280)
    plain = {"runmt": "cc", "joint": "bb"}[method]
    files = [f"{name}={path}" for name, path in data.parallel[0].items()]
    files += ["--mono", f"{plain}={toy.write(tmp_path / 'more', toy.lines(plain, 99, 9))}"]
    command = ["train", "--parallel", *files, *TINY.split(), "--output_dir", tmp_path / "run"]
    command += ["--patience", 9] if method == "joint" else []
    assert [cli(*command, "--time_budget", "1h")[0] for _ in range(2)] == [143, 0]
    assert 39 <= len(steps) <= 40
    logs = training_logs(tmp_path / "run")
    assert len(logs) == {"runmt": 2, "joint": 4}[method]
    for log in logs.values():
        rates = [entry["learning_rate"] for entry in log if "learning_rate" in entry]
        assert len(rates) >= 9
        assert 0 < rates[-1] < max(rates) / 4
        assert any("eval_score" in entry for entry in log)
    assert (
        f"| lexicon | {logs['stages/1-lexicon'][-1]['step']} |"
        in (tmp_path / "run" / "README.md").read_text()
    )
    assert_refused(cli(*command), "different time_budget")
