"""Publishes to a stand-in for the Hub on loopback, from processes whose endpoint is that stand-in."""

import base64
import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading

import pytest
import toy
from huggingface_hub import ModelCard
from toy import assert_refused

from hf_runmt import RunmtTrainer, RunmtTrainingArguments, Translator
from hf_runmt.cli import main
from hf_runmt.objectives import Supervised

TOKEN, COMMIT = "hf_secret_for_tests", "a" * 40
WITHOUT_PACKAGE = (
    "import sys; sys.modules.update(dict.fromkeys(['hf_runmt', 'jieba', 'opencc', 'sacremoses']))\n"
)


class Hub(http.server.BaseHTTPRequestHandler):
    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.path == "/api/validate-yaml":
            return self.reply(200, {})
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(403, {"error": "no write access"})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization']}/{asked['name']}"
            server.private[repo] = asked.get("private") or asked.get("visibility") == "private"
            return self.reply(200, {"url": f"{server.url}/{repo}"})
        repo, action = re.fullmatch(r"/api/models/(.+)/(\w+)/main", self.path).groups()
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply(
                200,
                {
                    "files": [
                        {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files
                    ]
                },
            )
        for entry in map(json.loads, body.splitlines()):
            if entry["key"] == "file":
                server.files.setdefault(repo, {})[entry["value"]["path"]] = base64.b64decode(
                    entry["value"]["content"]
                )
        return self.reply(200, {"commitUrl": f"{server.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT})

    def do_GET(self):
        match = re.fullmatch(r"/(.+)/resolve/\w+/(.+)", self.path)
        content = match and self.server.files.get(match[1], {}).get(match[2])
        if content is None:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        return self.reply(200, content, ETag=f'"{hashlib.sha1(content).hexdigest()}"', X_Repo_Commit=COMMIT)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.private, server.url = {}, {}, f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name, value in {
        "ENDPOINT": server.url,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_TOKEN_PATH": str(tmp_path / "none"),
    }.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    monkeypatch.setenv("HF_TOKEN", TOKEN)

    def python(script):
        environment = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_ETAG_TIMEOUT": "60",
        }
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    server.python = python
    yield server
    server.shutdown()
    server.server_close()


def trained(folder, *options):
    data = toy.write_data(folder, 280)
    words = ["--parallel", f"en={data.parallel[0]['aa']}", f"fr={data.parallel[0]['bb']}"]
    words += [
        "--test",
        f"en={data.test[0]['aa']}",
        f"fr={data.test[0]['bb']}",
        "--round_tokens",
        300,
        "--eval_strategy",
        "no",
    ]
    assert main(["train", *map(str, [*words, *options]), "--output_dir", str(folder / "run")]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("private-place"), "--d_model", 32, "--max_steps", 40)


def snippet(card):
    return re.search(r"```python\n(.*?)```", card.decode(), re.S)[1]


def assert_nothing_private(files, folder):
    for name, content in files.items():
        assert name.endswith((".py", ".json", ".safetensors", ".model", ".spm", "README.md")), name
        for secret in (TOKEN, str(folder.parent), toy.lines("aa", 1, 1)[0], toy.lines("aa", 1, 3)[0]):
            assert secret.encode() not in content, name


def test_a_fresh_process_without_the_package_translates_identically(cli, hub, run):
    (run / "notes.py").write_text("private = True")
    listed = [line.split()[1] for line in cli("publish", run, "me/model", "--dry_run")[1].splitlines()]
    assert hub.files == {}
    assert cli("publish", run, "me/model")[0] == cli("publish", run, "me/open", "--public")[0] == 0
    assert hub.private == {"me/model": True, "me/open": False}
    files = hub.files["me/model"]
    assert sorted(files) == sorted(listed)
    assert not {"notes.py", "scores.json", "lexicon.json", "run.json", "translations.json"} & set(files)
    assert_nothing_private(files, run)
    lines = [*toy.lines("aa", 8, 9), "L'été, «déjà» 42 😀"]
    script = f"""{WITHOUT_PACKAGE}{snippet(files["README.md"])}
from transformers import AutoConfig, AutoModel
batch = tokenizer({lines}, src_lang="en", return_tensors="pt", padding=True)
print(batch.input_ids.tolist())
print(AutoConfig.from_pretrained(name, trust_remote_code=True).format_version)
output = AutoModel.from_pretrained(name, trust_remote_code=True).generate(**batch, tgt_lang="fr")
print(*tokenizer.batch_decode(output, skip_special_tokens=True), sep="\\n")
"""
    translate = Translator.from_pretrained(run).unguarded()
    example, ids, version, *output = hub.python(script)
    assert [example] == translate(["Your sentence."], "en", "fr")
    assert json.loads(ids) == translate.backbone.tokenizer(lines, src_lang="en", padding=True).input_ids
    assert (version, output[:-1]) == ("3", translate(lines[:-1], "en", "fr"))
    assert [output[-1].count(part) for part in ("42", "😀")] == [1, 1]


def test_the_card_states_the_runs_scores(run):
    card, rows = ModelCard.load(run / "README.md"), json.loads((run / "scores.json").read_text())
    results = {(result.dataset_config, result.metric_type): result for result in card.data.eval_results}
    assert results["fr -> en", "chrf"].metric_value == round(rows[1]["chrf"], 2)
    assert results["fr -> en", "bleu"].metric_args == {"signature": rows[1]["signatures"]["bleu"]}
    assert card.data.language == ["en", "fr"]
    assert "## Limits" in card.text


def test_the_card_counts_a_dictionary_and_shows_none_of_it(run, tmp_path):
    rows = [f"{toy.WORDS['aa'][word]}\t{toy.WORDS['bb'][word]}" for word in toy.WORDS["aa"]]
    words = toy.write(tmp_path / "words.tsv", rows)
    options = ["--method", "unmt", "--d_model", 16, "--max_steps", 2, "--metrics", "bleu", "--num_beams", 1]
    card = (trained(tmp_path, "--dictionary", f"en,fr={words}", *options) / "README.md").read_text()
    assert f"| dictionary | en, fr | {len(rows)} |" in card
    assert not set(" ".join(rows).split()) & set(card.split())
    assert "dictionary" not in (run / "README.md").read_text()


def test_other_families_and_separate_models_load_by_name(cli, hub, stand_in, tmp_path):
    plain = [
        "--mono",
        f"fr={toy.write(tmp_path / 'plain', toy.lines('bb', 20, 8))}",
        "--max_steps",
        2,
        "--metrics",
        "bleu",
        "--iterations",
        1,
        "--num_beams",
        1,
    ]
    script, expected = "", []
    for name, bases in {
        "m2m100": [stand_in("m2m100")],
        "marian": [stand_in("marian"), stand_in("marian", ("fr", "en"))],
    }.items():
        (tmp_path / name).mkdir()
        folder = trained(tmp_path / name, *plain, "--init", *bases)
        assert cli("publish", folder, f"me/{name}")[0] == 0
        files = hub.files[f"me/{name}"]
        assert_nothing_private(files, folder)
        assert str(bases[0].parent).encode() not in b"".join(files.values())
        assert ModelCard(files["README.md"].decode()).data.license == "cc-by-nc-4.0"
        script += snippet(files["README.md"])
        expected += Translator.from_pretrained(folder)(["Your sentence."], "en", "fr")
    stock, separate = hub.python(script)
    assert separate == expected[1]
    assert stock.strip()


def test_a_trainer_pushes_the_same_files(hub, corpora, tmp_path):
    args = RunmtTrainingArguments(
        str(tmp_path), max_steps=2, save_steps=1, use_cpu=True, push_to_hub=True, hub_model_id="me/trained"
    )
    trainer = RunmtTrainer(
        toy.random_model(corpora), args, train_dataset=corpora, objectives=[Supervised("aa", "bb")]
    )
    (tmp_path / "corpus.txt").write_text("private")
    trainer.train()
    first = hub.files["me/trained"]["model.safetensors"]
    trainer.model.output_bias.data += 1
    trainer.push_to_hub()
    assert hub.files["me/trained"]["model.safetensors"] != first
    assert hub.private == {"me/trained": True}
    assert_nothing_private(hub.files["me/trained"], tmp_path)


def test_failures_name_their_remedy_and_leave_the_model_alone(cli, hub, run, monkeypatch):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    assert_refused(cli("publish", run, "not/a/name"), "USER/REPO")
    monkeypatch.setenv("HF_TOKEN", "hf_read_only")
    assert_refused(cli("publish", run, "me/model"), "403", "no write access", "hf auth login")
    monkeypatch.delenv("HF_TOKEN")
    assert_refused(cli("publish", run, "me/model"), "needs a token")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.shutdown()
    hub.server_close()
    assert_refused(cli("publish", run, "me/model"), "Check the network")
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before
