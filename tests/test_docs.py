"""Runs each page's examples in order, as they are written, on invented text and with a tiny model.

A command with `…` is a pattern. The launchers that those show have tests of their own, as have real uploads.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import toy
from transformers import AutoTokenizer

from hf_runmt import RunmtTrainingArguments
from hf_runmt.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```(sh|python|yaml)\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if re.search(r"```(python|yaml)|^hf-runmt [^…]*$", page.read_text("utf-8"), re.MULTILINE)
    and page.name != "results.md"
]
SHORT = "--max_steps 8 --eval_strategy no --num_beams 1 --encoder_layers 1 --decoder_layers 1"
TOY = {"en": "aa", "fa": "aa", "zh": "aa", "fr": "bb", "es": "cc", "ro": "cc"}


def write_files(folder):
    """Every file that the pages name. Those that share a stem are aligned, unless they are plain text."""
    stems = {"pairs": 99, "un": 99, "train": 99, "few": 260, "test": 9, "output": 9, "reference-a": 9}
    for code, language in TOY.items():
        for stem, count in (
            stems | {"reference-b": 9, "plain": 60, "news": 9, "mono": 60, "more": 60}
        ).items():
            lines = toy.lines(language, count, count)
            toy.write(folder / f"{stem}.{code}", [toy.in_script(line, code) for line in lines])
    toy.write(folder / "news.ro", toy.lines("cc", 60, 7))
    words = zip(toy.WORDS["aa"].values(), toy.WORDS["cc"].values(), strict=True)
    toy.write(folder / "words.tsv", map("\t".join, words))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A folder with the text, and with the models that some pages take for granted."""
    folder = tmp_path_factory.mktemp("docs")
    write_files(folder)
    for name, code in (("quickstart", "es"), ("ro", "ro")):
        files = f"--parallel en={folder}/un.en fr={folder}/un.fr --mono {code}={folder}/mono.{code}"
        assert main(f"train {files} {SHORT} --d_model 16 --output_dir {folder}/runs/{name}".split()) == 0
    return folder


def commands(script):
    for line in script.replace("\\\n", "").splitlines():
        if line.startswith("hf-runmt") and "…" not in line:
            yield shlex.split(line.partition(" > ")[0], comments=True)[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(cli, prepared, stand_in, page, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "work"))
    shutil.copytree(stand_in("xlm-roberta"), "FacebookAI/xlm-roberta-base")
    Path("recipes").symlink_to(ROOT / "recipes")
    check = RunmtTrainingArguments.__post_init__

    def shortened(self):
        self.max_steps = min(self.max_steps, 8)
        check(self)

    monkeypatch.setattr(RunmtTrainingArguments, "__post_init__", shortened)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    names, printed = {"tokenizer": AutoTokenizer.from_pretrained("runs/quickstart")}, {}
    for kind, code in BLOCK.findall(page.read_text("utf-8")):
        if kind == "python":
            exec(code, names)
        elif kind == "yaml":
            Path("recipe.yaml").write_text(code)
            code = "hf-runmt train recipe.yaml --output_dir runs/recipe"
        for command, *words in commands(code):
            if command in ("train", "compare"):
                shutil.rmtree(words[words.index("--output_dir") + 1], ignore_errors=True)
                words += SHORT.split() + ["--d_model", "16"] * ("--init" not in words)
            if command == "compare":
                words += [
                    "--parallel",
                    "en=un.en",
                    "fr=un.fr",
                    "--mono",
                    "es=mono.es",
                    "--systems",
                    "default",
                ]
                words += ["--test", "en=test.en", "es=test.es"]
            status, printed[command], err = cli(command, *words, *["--dry_run"] * (command == "publish"))
            assert status == 0, err
    if page.name == "guide.md":
        assert "en -> ro" in printed["train"]
        assert len(printed["translate"].splitlines()) == 9
        assert "model.safetensors" in printed["publish"]
        assert Path("runs/ro/report.html").exists()
        assert Path("serving/en-ro/model.bin").exists()
