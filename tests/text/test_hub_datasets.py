import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import toy

COMMIT = "b" * 40
PAIRS = list(zip(toy.lines("aa", 5, 1), toy.lines("bb", 5, 1), strict=True))
FILES = {
    "README.md": b"---\nconfigs:\n- config_name: en-fr\n  data_files: [{split: dev, path: dev.jsonl}]\n---\n",
    "dev.jsonl": "".join(
        json.dumps({"translation": {"en": en, "fr": fr}}) + "\n" for en, fr in PAIRS
    ).encode(),
}
SCRIPT = """
import json, datasets.config
from hf_runmt import UserError
from hf_runmt.text.sources import read_rows, sides
datasets.config.USE_PARQUET_EXPORT = False  # That asks a second service.
print(json.dumps(list(read_rows(sides("en,fr", "hf:me/pairs:en-fr:dev")))))
try:
    list(read_rows(sides("en,fr", "hf:me/pairs:en-de")))
except UserError as error:
    print(error)
"""


class DatasetHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, status = self.path.partition("?")[0], 200
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": "0" * 40} for name, data in FILES.items()
        ]
        if "/resolve/" in path:
            body = FILES.get(path.rpartition("/")[2], b"")
            status = 200 if body else 404
        elif "/tree/" in path or "/paths-info/" in path:
            body = json.dumps(listing).encode()
        else:
            body = json.dumps(
                {"id": "me/pairs", "sha": COMMIT, "siblings": [{"rfilename": n} for n in FILES]}
            ).encode()
        self.send_response(status)
        headers = {
            "Content-Length": len(body),
            "ETag": f'"{hashlib.sha1(body).hexdigest()}"',
            "X-Repo-Commit": COMMIT,
        }
        for key, value in (headers | ({"X-Error-Code": "EntryNotFound"} if status == 404 else {})).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


def test_a_dataset_on_the_hub_is_read_by_name(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), DatasetHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_ETAG_TIMEOUT": "60",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], env=os.environ | environment, capture_output=True, text=True
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr
    rows, message = done.stdout.splitlines()
    assert json.loads(rows) == list(map(list, PAIRS))
    assert "Cannot load hf:me/pairs:en-de" in message
    assert "en-fr" in message
