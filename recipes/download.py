"""Downloads and splits the public data of a recipe, as its `sources.yaml` describes.

    python recipes/download.py recipes/en-fr-ro DATA_DIR

Each entry of that file reads aligned columns from one or more sources, and writes one or more splits.
A split is a seeded random sample of `lines` rows, or every row, of those that share no sentence with an
earlier split. What has been downloaded or written is not done again.
"""

import argparse
import contextlib
import gzip
import html
import itertools
import random
import re
import sys
import tarfile
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import yaml


def fetch(url: str, folder: Path, mirror: str | None) -> Path:
    place = url.partition("://")[2]
    path = folder / urllib.parse.quote(place, safe="")
    if not path.exists():
        print(f"Downloading {url}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(path.name + ".incomplete")
        try:
            urllib.request.urlretrieve(f"{mirror}/{place}" if mirror else url, draft)
        except OSError as error:
            sys.exit(f"Cannot download {url}: {error}. The same command carries on from here.")
        draft.replace(path)
    return path


def read(path: Path, member: str) -> Iterator[bytes]:
    """The sentences of a file, or of a member of an archive."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes] | Any
        if path.suffix == ".zip":
            file = stack.enter_context(zipfile.ZipFile(path)).open(member)
        elif path.suffix == ".tgz":
            file = stack.enter_context(tarfile.open(path)).extractfile(member)
        else:
            file = stack.enter_context((gzip.open if path.suffix == ".gz" else open)(path, "rb"))
        for line in file:
            if not member.endswith(".sgm"):
                yield line.rstrip(b"\r\n")
            elif segment := re.match(r"<seg [^>]*>(.*)</seg>", line.decode()):
                yield html.unescape(segment[1]).encode()


def addresses(entry: dict[str, Any]) -> list[list[tuple[str, str]]]:
    """For each source, the URL and archive member of each column. `{}` stands for each of `each`."""
    return [
        [column.replace("{}", str(each)).partition("#")[::2] for column in entry["columns"]]
        for each in entry.get("each", [""])
    ]


def split(entry: dict[str, Any], folder: Path, mirror: str | None) -> None:
    if all((folder / name).exists() for part in entry["splits"] for name in part["files"]):
        return
    sources = [
        [(fetch(url, folder / "downloads", mirror), member) for url, member in columns]
        for columns in addresses(entry)
    ]
    longest, taken = entry.get("max_words", sys.maxsize), set()

    def rows() -> Iterator[tuple[bytes, ...]]:
        every = (row for columns in sources for row in zip(*itertools.starmap(read, columns), strict=True))
        for row in itertools.islice(every, *entry.get("slice", [None])):
            if taken.isdisjoint(row) and all(0 < len(side.split()) <= longest for side in row):
                yield row

    for part in entry["splits"]:
        left, rng, chosen = sum(1 for _ in rows()), random.Random(0), set()
        count = wanted = min(part.get("lines", left), left)
        drafts = [folder / f"{name}.incomplete" for name in part["files"]]
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(draft.open("wb")) for draft in drafts]
            for row in rows():
                if rng.randrange(left) < wanted:
                    wanted -= 1
                    chosen.update(() if part is entry["splits"][-1] else row)
                    for file, line in zip(files, row, strict=True):
                        file.write(line + b"\n")
                left -= 1
        taken |= chosen
        for draft in drafts:
            print(f"Wrote {count:,} lines to {draft.replace(draft.with_suffix(''))}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recipe", type=Path, help="a folder with a sources.yaml")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--mirror", help="a URL under which each HOST/PATH is found")
    args = parser.parse_args()
    for entry in yaml.safe_load((args.recipe / "sources.yaml").read_text("utf-8")):
        split(entry, args.data_dir, args.mirror)


if __name__ == "__main__":
    main()
