import json

import pytest
import toy

from hf_runmt.evaluation.verdict import verdict
from hf_runmt.formats import RUN


def judged(folder, curve=(20, 20, 20), files=(), init=(), schedule="linear", **row):
    (stage := folder / "stages/1-supervised").mkdir(parents=True)
    log = [{"step": step, "eval_score": score} for step, score in zip((60, 80, 100), curve, strict=True)]
    (stage / "trainer_state.json").write_text(json.dumps({"log_history": log}))
    plan = {"pretrained": {"init": init}, "training": {"lr_scheduler_type": schedule}}
    RUN.write(folder, {"request": {}, "files": dict.fromkeys(files), "plan": plan})
    row = {"source": "fr", "target": "bm", "pairs": 3000, "text": "test"} | row
    (folder / "yardsticks.json").write_text(json.dumps([row]))
    return verdict(folder)


@pytest.mark.parametrize(
    ("chrf", "bleu", "copy_chrf", "said"),
    [
        (30, 7, 14, "good for nothing yet. On the test text its chrF is 30, against 14 for copying"),
        (48, 12, 14, "good for the gist"),
        (14, 16, 0, "good for the gist"),
        (60, 30, 14, "good for drafts for an editor"),
        (62, 30, 60, "good for nothing yet. On the test text its chrF is 62, hardly above the 60 for"),
        (22, 2, 23, "no better than the 23 for copying"),
    ],
)
def test_the_use_follows_the_scores_and_must_beat_copying(tmp_path, chrf, bleu, copy_chrf, said):
    assert said in judged(tmp_path, chrf=chrf, bleu=bleu, copy_chrf=copy_chrf)[0]


@pytest.mark.parametrize(
    ("run", "advice"),
    [
        ({"pairs": 0, "curve": (20, 25, 30)}, "real pairs for fr -> bm"),
        ({"curve": (20, 21.5, 22)}, "more time"),
        ({"curve": (20, 21.5, 22), "schedule": "warmup_stable_decay"}, "more pairs"),
        ({"curve": (20, 20.5, 22), "schedule": "warmup_stable_decay"}, "more time"),
        ({}, "more pairs than its 3,000"),
        ({"pairs": 90_000}, "plain text"),
        ({"pairs": 90_000, "files": ["mono"]}, "a pretrained translator"),
    ],
)
def test_the_advice_follows_the_curve_and_the_data(tmp_path, run, advice):
    unknown, helps = judged(tmp_path, **run)
    assert unknown.startswith("fr -> bm: not known")
    assert helps.startswith(f"What would help most: {advice}")


def test_a_run_ends_with_its_verdict_which_its_report_and_card_repeat(cli, tmp_path):
    files = [f"{code}={toy.write(tmp_path / code, toy.lines(code, 200, 1))}" for code in ("aa", "bb")]
    status, _, err = cli(
        "train", "--parallel", *files, "--max_steps", 2, "--d_model", 16, "--output_dir", tmp_path / "run"
    )
    assert status == 0, err
    for text in (err, *((tmp_path / "run" / name).read_text() for name in ("report.html", "README.md"))):
        assert "bb: good for nothing yet. On the validation text" in text
    assert "more pairs than its" in err.partition("What would help most: ")[2]
