"""Runs the guide's examples in order, on invented text and with a tiny model."""

import re
import shlex
from pathlib import Path

import toy

GUIDE = (Path(__file__).parents[1] / "docs" / "guide.md").read_text("utf-8")
TINY = (
    "--d_model 16 --encoder_layers 1 --decoder_layers 1 --round_tokens 300 --max_steps 4 --eval_strategy no"
)


def test_the_guide(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"pairs.en": ("aa", 99, 1), "pairs.fr": ("bb", 99, 1), "plain.ro": ("cc", 99, 2)}
    for name, text in (files | {"test.en": ("aa", 9, 3), "test.ro": ("cc", 9, 3)}).items():
        toy.write(tmp_path / name, toy.lines(*text))
    words = zip(toy.WORDS["aa"].values(), toy.WORDS["cc"].values(), strict=True)
    toy.write(tmp_path / "words.tsv", map("\t".join, words))
    printed = {}
    for kind, code in re.findall(r"```(sh|python)\n(.*?)```", GUIDE, re.DOTALL):
        if kind == "python":
            exec(code, {})
        for _, command, *flags in map(
            shlex.split, code.replace("\\\n", "").splitlines() if kind == "sh" else ()
        ):
            status, printed[command], err = cli(command, *flags, *TINY.split() * (command == "train"))
            assert status == 0, err
    assert "en -> ro" in printed["train"]
    assert len(printed["translate"].splitlines()) == 9
    assert "model.safetensors" in printed["publish"]
    assert (tmp_path / "runs/ro/report.html").exists()
    assert (tmp_path / "serving/en-ro/model.bin").exists()
