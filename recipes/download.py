"""Downloads and splits the public data of a recipe, as its `sources.yaml` describes.

    python recipes/download.py recipes/en-fr-ro DATA_DIR

Each entry of that file reads aligned columns from one or more sources, and writes one or more splits.
A split is a seeded random sample of `lines` rows, or every row, of those that share no sentence with an
earlier split. What has been downloaded or written is not done again.

A corpus may hold several translations of each passage. Rows that are linked by shared sentences are then a
group. A split with `max_group_rows` takes whole groups of at most that size, which later splits never see.
It shrinks, as far as `min_lines`, if that leaves the later splits their `lines`.
"""

import argparse
import collections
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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import yaml
from scipy.cluster.hierarchy import DisjointSet

Row = tuple[bytes, ...]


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


def linked_groups(rows: Iterable[Row]) -> list[list[Row]]:
    """Group the rows that share a sentence, directly or through others, whatever its case and punctuation."""
    links, keyed = DisjointSet(), []
    for row in rows:
        keys = [re.sub(r"\W", "", side.decode(errors="replace").casefold()) for side in row]
        keys = [key for key in keys if key] or [repr(row)]
        for key in keys:
            links.add(key)
            links.merge(keys[0], key)
        keyed.append((keys[0], row))
    groups = collections.defaultdict(list)
    for key, row in keyed:
        groups[links[key]].append(row)
    return list(groups.values())


def whole_groups(rows: Iterable[Row], usable: set[Row], part: dict[str, Any], needed_later: int) -> set[Row]:
    """The `usable` rows of random groups: enough for the split `part`, if `needed_later` rows remain."""
    # A refrain links many passages into one large group, which would crowd out the rest.
    groups = [group for group in linked_groups(rows) if len(group) <= part["max_group_rows"]]
    random.Random(0).shuffle(groups)
    spare = len(usable) - needed_later - part["max_group_rows"]  # The last group may overshoot.
    wanted = min(part["lines"], max(spare, part.get("min_lines", part["lines"])))
    chosen: set[Row] = set()
    for group in groups:
        chosen |= usable.intersection(group)
        if len(chosen) >= wanted:
            return chosen
    sys.exit(f"Groups within max_group_rows give {part['files'][0]} only {len(chosen):,} of its lines.")


def split(entry: dict[str, Any], folder: Path, mirror: str | None) -> None:
    if all((folder / name).exists() for part in entry["splits"] for name in part["files"]):
        return
    sources = [
        [(fetch(url, folder / "downloads", mirror), member) for url, member in columns]
        for columns in addresses(entry)
    ]
    longest, used_sentences = entry.get("max_words", sys.maxsize), set()

    def every_row() -> Iterator[Row]:
        every = (row for columns in sources for row in zip(*itertools.starmap(read, columns), strict=True))
        return itertools.islice(every, *entry.get("slice", [None]))

    def rows(among: set[Row] | None = None) -> Iterator[Row]:
        for row in every_row() if among is None else filter(among.__contains__, every_row()):
            if used_sentences.isdisjoint(row) and all(0 < len(side.split()) <= longest for side in row):
                yield row

    for number, part in enumerate(entry["splits"], 1):
        grouped = None
        if "max_group_rows" in part:
            needed_later = sum(later.get("lines", 0) for later in entry["splits"][number:])
            grouped = whole_groups(every_row(), set(rows()), part, needed_later)
        unread, rng = sum(1 for _ in rows(grouped)), random.Random(0)
        chosen = {side for row in grouped or () for side in row}
        count = wanted = min(part.get("lines", unread), unread)
        drafts = [folder / f"{name}.incomplete" for name in part["files"]]
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(draft.open("wb")) for draft in drafts]
            for row in rows(grouped):
                if rng.randrange(unread) < wanted:
                    wanted -= 1
                    chosen.update(() if part is entry["splits"][-1] else row)
                    for file, line in zip(files, row, strict=True):
                        file.write(line + b"\n")
                unread -= 1
        used_sentences |= chosen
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
