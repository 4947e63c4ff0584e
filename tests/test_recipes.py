"""Every file of recipes/ runs, shrunk, on data that its own download step fetched from a local server."""

import functools
import gzip
import http.server
import io
import json
import re
import runpy
import subprocess
import sys
import tarfile
import threading
import zipfile
import zlib
from pathlib import Path

import pytest
import toy
import yaml
from accelerate.commands.config.config_args import load_config_from_file

from hf_runmt import Translator
from hf_runmt.config.reading import RecipeSource

RECIPES = Path(__file__).parents[1] / "recipes"
DOWNLOAD = runpy.run_path(str(RECIPES / "download.py"))
LADDERS = [
    path
    for path in sorted(RECIPES.glob("*/*.yaml"))
    if path.name != "sources.yaml" and path.parent.name not in ("accelerate", "nllb-lora")
]
TINY = "--d_model 16 --ffn_dim 16 --num_attention_heads 2 --encoder_layers 1 --decoder_layers 1 --num_beams 1"
SHRUNK = [
    *TINY.split(),
    "--vocab_size",
    500,
    "--metrics",
    "bleu",
    "--eval_strategy",
    "no",
    "--save_strategy",
    "no",
]


def content(url, member, count):
    language = re.search(
        r"[./](en|fr|de|ro|zh|fa|es)[a-zA-Z-]*(\.sgm|\.txt|\.gz|\.shuffled|$)", member or url
    )[1]
    source = zlib.crc32((url if member else url.replace(language, "")).encode())
    lines = toy.lines(toy.LANGUAGES[zlib.crc32(language.encode()) % 3], count, source)
    # The numbers keep lines distinct, and show whether columns stay aligned.
    lines = [f"{toy.in_script(line, language)} {number}" for number, line in enumerate(lines)]
    if member.endswith(".sgm"):
        lines = ["<doc>", *(f'<seg id="1">&amp; {line}</seg>' for line in lines), "</doc>"]
    return "".join(line + "\n" for line in lines).encode()


def publish(entries, root):
    for entry in entries:
        name = entry["splits"][-1]["files"][0]
        enough_pairs = name.startswith("train") or "slice" in entry
        count = (
            300 if enough_pairs else 24 if "each" not in entry and re.match("mono|multi|euro", name) else 4
        )
        for url, member in (column for columns in DOWNLOAD["addresses"](entry) for column in columns):
            path, data = root / url.partition("://")[2], content(url, member, count)
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".zip":
                with zipfile.ZipFile(path, "a") as archive:
                    archive.writestr(member, data)
            elif path.suffix == ".tgz":
                with tarfile.open(path.with_suffix(".tar"), "a") as archive:
                    header = tarfile.TarInfo(member)
                    header.size = len(data)
                    archive.addfile(header, io.BytesIO(data))
                path.write_bytes(gzip.compress(path.with_suffix(".tar").read_bytes()))
            elif not path.exists():
                path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


@pytest.fixture
def download(tmp_path):
    """Runs a folder's download step, with its splits shrunk, against stand-ins for its sources."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def run(folder, published=True):
        entries = yaml.safe_load((folder / "sources.yaml").read_text())
        for entry in entries:
            entry.update(
                {"slice": [at // 100 if at > 2000 else at // 8 for at in entry["slice"]]}
                if "slice" in entry
                else {}
            )
            for part in entry["splits"][:-1]:
                part["lines"] //= 1000
        (tmp_path / "sources.yaml").write_text(yaml.safe_dump(entries))
        if published:
            publish(entries, tmp_path / "served")
        command = [
            RECIPES / "download.py",
            tmp_path,
            tmp_path / "data",
            "--mirror",
            f"http://127.0.0.1:{server.server_port}",
        ]
        return subprocess.run([sys.executable, *command], capture_output=True, text=True)

    yield run
    server.shutdown()
    server.server_close()


def test_downloads_are_split_aligned_and_apart_and_not_repeated(download, tmp_path):
    failed = download(RECIPES / "fa-es", published=False)
    assert (failed.returncode, "Traceback" in failed.stderr, "404" in failed.stderr) == (1, False, True)
    assert download(RECIPES / "fa-es").returncode == 0
    numbers = {
        name: [line.split()[-1] for line in (tmp_path / "data" / name).read_text().splitlines()]
        for name in ("valid.fa", "test.fa", "train.fa", "train.es")
    }
    assert numbers.pop("train.es") == numbers["train.fa"]
    assert [len(found) for found in numbers.values()] == [5, 10, 285]
    assert len(set().union(*numbers.values())) == 300
    assert download(RECIPES / "fa-es", published=False).stderr == ""


def split_verses(folder, rows):
    """The verses in each split of the fa-es recipe, at a tenth of its size. Rows are (es, fa, verse)."""
    entry = yaml.safe_load((RECIPES / "fa-es/sources.yaml").read_text())[0]
    entry["columns"] = [
        toy.write(folder / str(side), [row[side] for row in rows]).as_uri() for side in (0, 1)
    ]
    for part in entry["splits"]:
        part |= {key: part[key] // 10 for key in ("lines", "min_lines") if key in part}
    DOWNLOAD["split"](entry, folder, None)
    verses = {row[:2]: row[2] for row in rows}
    sides = [[(folder / name).read_text().splitlines() for name in part["files"]] for part in entry["splits"]]
    return [[verses[pair] for pair in zip(*lines, strict=True)] for lines in sides]


def test_no_verse_is_in_two_splits(tmp_path):
    def spanish(verse, translator):
        if translator == 0 and verse % 10 == 0:  # a refrain, which links 30 verses
            return "¡Amén!" if verse % 20 else "amén"
        return f"es {verse} by {translator}" + " largo" * 60 * (verse % 7 == translator == 1)

    rows = [(spanish(v, es), f"fa {v} by {fa}", v) for es in range(3) for fa in range(11) for v in range(300)]
    valid, test, train = splits = split_verses(tmp_path, rows)
    assert [len(verses) for verses in splits] == [500, 1000, 5000]
    assert sum(len(set(verses)) for verses in splits) == len({*valid, *test, *train}) == 300
    assert all(verse % 10 for verse in valid + test)


def test_held_out_splits_shrink_before_training_does(tmp_path):
    rows = [(f"es {verse}", f"fa {verse} by {fa}", verse) for fa in range(11) for verse in range(520)]
    valid, test, train = splits = split_verses(tmp_path, rows)
    assert (len(train), len(valid) >= 100, len(test) >= 200) == (5000, True, True)
    assert sum(len(set(verses)) for verses in splits) == len({*valid, *test, *train})


def test_a_corpus_that_is_all_one_group_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"valid\.es only 0 of its lines"):
        split_verses(tmp_path, [("Amén", f"fa {verse}", verse) for verse in range(2000)])


@pytest.mark.parametrize("path", LADDERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_recipe_runs(cli, download, tmp_path, path):
    if (path.parent / "sources.yaml").exists():
        done = download(path.parent)
        assert done.returncode == 0, done.stderr
        data = ["--data_dir", tmp_path / "data"]
    else:
        shipped = RecipeSource.read(path, {}, {}).raw["data"]
        assert all(
            (path.parent / file).exists()
            for key in ("parallel", "mono", "test")
            for file in shipped[key][0].values()
        )
        small = toy.write_data(tmp_path, 100)
        data = [
            word
            for key in ("parallel", "mono", "test")
            for word in [f"--{key}", *(f"{n}={p}" for n, p in getattr(small, key)[0].items())]
        ]
    # Enough for a whole round of objectives one by one, or for a step in each iteration.
    steps = 22 if "stages" in RecipeSource.read(path, {}, {}).raw else 8
    status, out, err = cli(
        "compare", path, *data, *SHRUNK, "--max_steps", steps, "--output_dir", tmp_path / "out", "--json"
    )
    assert status == 0, err
    systems = json.loads(out)["systems"]
    assert len(systems) == len(RecipeSource.read(path, {}, {}).raw["compare"]["systems"])
    assert all(system["results"] for system in systems)


def test_the_nllb_recipe_runs(cli, stand_in, tmp_path):
    for name, count in {"train": 280, "mono": 10}.items():
        for code, language in {"en": "aa", "xx": "bb"}.items():
            toy.write(tmp_path / f"{name}.{code}", toy.lines(language, count, count))
    options = ["--init", stand_in("nllb"), "--max_steps", 8, "--num_beams", 1, "--eval_strategy", "no"]
    status, _, err = cli(
        "train",
        RECIPES / "nllb-lora/recipe.yaml",
        "--data_dir",
        tmp_path,
        *options,
        "--output_dir",
        tmp_path / "run",
    )
    assert status == 0, err
    assert "with LoRA of rank 16" in err
    assert ("en", "xx") in Translator.from_pretrained(tmp_path / "run").directions


def script(monkeypatch, name, *words):
    monkeypatch.setattr(sys, "argv", [name, *map(str, words), "--use_cpu", "--max_steps", "2"])
    runpy.run_path(str(RECIPES / "scripts" / name), run_name="__main__")


def test_the_scripts_run(monkeypatch, tmp_path):
    data = toy.write_data(tmp_path, 40)
    files = ["--source", "aa", data.parallel[0]["aa"], "--reference", "bb", data.parallel[0]["bb"]]
    script(
        monkeypatch,
        "run_runmt.py",
        *files,
        "--target",
        "cc",
        data.mono[0]["cc"],
        "--output_dir",
        tmp_path / "a",
    )
    row = {
        "source": "Baca.",
        "target": "Hiho.",
        "source_language": "aa",
        "target_language": "bb",
        "weight": 0.5,
    }
    pairs = toy.write(tmp_path / "pairs.jsonl", [json.dumps(row)])
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    files = ["--train_file", pairs, "--validation_file", pairs]
    script(
        monkeypatch,
        "run_joint.py",
        "--model_name_or_path",
        tmp_path / "a",
        *files,
        "--output_dir",
        tmp_path / "b",
    )
    assert "eval_bleu_aa-bb" in json.loads((tmp_path / "b" / "eval_results.json").read_text())
    assert ("cc", "bb") in Translator.from_pretrained(tmp_path / "b").directions


@pytest.mark.parametrize("path", sorted(RECIPES.glob("accelerate/*.yaml")), ids=lambda path: path.name)
def test_accelerate_reads_its_configs(path):
    config = load_config_from_file(str(path))
    assert (config.distributed_type == "MULTI_GPU") == (config.num_processes > 1)
    assert config.num_processes % config.num_machines == 0
