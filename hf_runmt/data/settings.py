"""Which files to learn from, and how to encode them."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hf_runmt.formats import FILE_KEYS
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language, find_language, same_language
from hf_runmt.text.reading import check_encoding
from hf_runmt.text.sources import Files, content_digest, read_rows, sides

MAX_LANGUAGES = 256


def _by_language(files: Mapping[str, Any], spellings: list[str]) -> Files:
    """Aligned files under canonical codes. A language keeps the first of its `spellings`, such as `bam`."""

    def spelt(code: str) -> str:
        spellings.append(canonical_language(code.strip()))
        return next(first for first in spellings if same_language(first, spellings[-1]))

    named = [side for key in files for side in sides(",".join(map(spelt, key.split(","))), files[key])]
    if len(dict(named)) < len(named):
        raise UserError(f"{', '.join(files)}: one language is named twice. Aligned files need one each.")
    return dict(named)


@dataclass
class DataSettings:
    """The `data` section of a recipe.

    Attributes:
        parallel: Groups of aligned files, each in two or more languages, as `{language: file}`. One table of
            several is `{"en,fr": table}`. A table is a file, `hf:NAME:CONFIG:SPLIT` or a `datasets.Dataset`.
        mono: Plain text, as `{language: file}`. The sides of the parallel text are used as such too.
        valid: Aligned files for choosing the checkpoint. Without any, a little training text is held out.
        test: Aligned files that are scored once, at the end.
        dictionary: Word lists for the lexicon, given as parallel text is.
        encoding: That of every file, or a list that also has `FILE=ENCODING` for those that differ.
        vocab_size: The most tokens in the joint vocabulary. By default it follows the amount of text.
        upsampling: A language's share in learning the vocabulary follows its size to this power.
        max_length: Training drops sentences with more tokens.
        deduplicate: Keep only the first of equal rows.
        max_pairs: Read only this many lines of each parallel corpus.
        whole_words: The vocabulary holds the commonest words and `<unk>`, in place of BPE pieces.
        moses: Normalise punctuation and find words as Moses does.
        without_diacritics: Languages whose letters lose their accents.
    """

    parallel: list[dict[str, Any]] = field(default_factory=list)
    mono: list[dict[str, Any]] = field(default_factory=list)
    valid: list[dict[str, Any]] = field(default_factory=list)
    test: list[dict[str, Any]] = field(default_factory=list)
    encoding: str | tuple[str, ...] = "utf-8"
    vocab_size: int | None = None
    upsampling: float = 0.5
    max_length: int = 127
    deduplicate: bool = True
    max_pairs: int | None = None
    whole_words: bool = False
    moses: bool = False
    without_diacritics: tuple[str, ...] = ()
    dictionary: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if any("," in codes for files in self.mono for codes in files):
            raise UserError("--mono takes one language for each file. Give a table of pairs with --parallel.")
        self.mono, spellings = [dict([entry]) for files in self.mono for entry in files.items()], list[str]()
        for key in FILE_KEYS:
            setattr(self, key, [_by_language(files, spellings) for files in getattr(self, key)])
        groups = [files for key in FILE_KEYS for files in getattr(self, key)]
        check_encoding(self.encoding, [source for files in groups for source in files.values()])
        for kind in ("parallel", "valid", "test", "dictionary"):
            if any(len(files) < 2 for files in getattr(self, kind)):
                raise UserError(f"--{kind} needs aligned files in two or more languages, as en=FILE fr=FILE.")
        if not 2 <= len(self.languages) <= MAX_LANGUAGES:
            raise UserError(
                f"Training needs text in 2 to {MAX_LANGUAGES} languages, and has {len(self.languages)}. "
                "Name files with --parallel en=FILE fr=FILE and --mono es=FILE."
            )
        for language in itertools.chain(*self.valid, *self.test, *self.dictionary):
            if language not in self.languages:
                raise UserError(
                    f"There is a dictionary, or validation or test text, in {language!r}, "
                    f"but training text only in {', '.join(self.languages)}."
                )
        if self.vocab_size is not None and self.vocab_size < 300:
            raise UserError(f"vocab_size must be at least 300, not {self.vocab_size}: 256 tokens are bytes.")
        self.without_diacritics = tuple(find_language(x, self.languages) for x in self.without_diacritics)
        if self.max_pairs is not None and self.max_pairs < 1:
            raise UserError(f"max_pairs must be at least 1, not {self.max_pairs}.")
        if not 0 <= self.upsampling <= 1 or self.max_length < 1:
            raise UserError("upsampling must be from 0 to 1, and max_length at least 1.")

    def digests(self) -> dict[str, list[list[list[str]]]]:
        """The language and content digest of each file, by group, for each kind of file that there is."""
        digest = functools.cache(content_digest)  # The languages of a table share it.
        kinds = {key: groups for key in FILE_KEYS if (groups := getattr(self, key))}
        return {key: [[[x, digest(files[x])] for x in files] for files in kinds[key]] for key in kinds}

    def rows(self, files: Files) -> Iterator[tuple[str, ...]]:
        """The rows of one training corpus."""
        rows = read_rows(list(files.items()), self.encoding, cut_long=True)
        return itertools.islice(rows, self.max_pairs if len(files) > 1 else None)

    @property
    def training(self) -> list[Files]:
        return self.parallel + self.mono

    @property
    def languages(self) -> list[str]:
        return list(dict.fromkeys(itertools.chain(*self.training)))

    @property
    def paired(self) -> list[tuple[str, str]]:
        """The language pairs that have parallel text, each in one order."""
        pairs = itertools.combinations(self.languages, 2)
        return [pair for pair in pairs if any(set(pair) <= set(files) for files in self.parallel)]
