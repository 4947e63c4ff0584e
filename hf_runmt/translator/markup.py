"""Takes out of a line all that is not language, so that it can be put back character for character.

Addresses and placeholders have a role in the sentence, so each leaves an `OBJECT` in its place. Tags,
quotation marks and emoji only decorate it, so they leave nothing, and are noted as a `Mark`.
"""

from dataclasses import dataclass

import regex

from hf_runmt.model.normalization import normalize
from hf_runmt.model.protected import EMOJI, LETTER, OBJECTS, TAG

OBJECT, _MARK = "\ufffc", "\ufff9"
_QUOTED = r"\w(?:[^‘'’]|(?<=\w)['’](?=\w)){0,300}"
_OURS = r"[\ufffc\ufff9\U000f0000-\U000fffff]+"  # our own placeholders, typed by the user
_INSIDE = r"[^()\[\]]{1,2000}"
_PAIRED = [
    rf"[“”„«»‹›「」『』]|(?<!{LETTER}|\d'\d\d?)\"|(?<!\d'\d\d?)\"(?!{LETTER})|\*\*+",
    rf"(?<![\w'’])[‘'](?={_QUOTED}['’](?!\w))|['’](?!\w)(?<=(?<![\w'’])[‘']{_QUOTED}.)",
    rf"\[(?={_INSIDE}\]\([^()\s]+\))|\]\([^()\s]+\)",  # a link in Markdown
    rf"^[(\[](?={_INSIDE}[)\]]$)|[)\]]$(?<=^[(\[]{_INSIDE}.)",  # brackets round the whole line
]
_FOUND = regex.compile(
    rf"{TAG}|(?P<object>(?:{'|'.join([*OBJECTS, _OURS])})+|(?<= )[+=×÷|](?= ))"
    rf"|(?P<quote>{'|'.join(_PAIRED)})|{EMOJI}|(?P<tab>\t+)"
)
# This spares most lines that search.
_MAY_HAVE = regex.compile(r"[^\p{L}\p{M}\d ,.?!;:()¿¡'’。，？-]|\.\w|:\S|(?<!\w)'|^\(")
_BLOCK = regex.compile(r"p|br|li|div|t[dhr]|d[td]|hr|h[1-6]|title|option")
_BRACKET = regex.compile(r"(?P<opens>[(\[（])|[)\]）]")


@dataclass
class Mark:
    """A tag, a quotation mark, an emoji or a bullet.

    Attributes:
        text: With any space between it and the word that it leans on.
        at: Its place in the text that is left.
        opens: Whether it leans on the next word, and not on the one before.
        closer: The mark that ends what this one begins.
        breaks: Whether no sentence goes on past it.
    """

    text: str
    at: int
    opens: bool
    closer: "Mark | None" = None
    breaks: bool = False


def without_markup(text: str) -> str:
    """`text` without its addresses, placeholders, tags and emoji."""
    if not _MAY_HAVE.search(text):
        return text
    return " ".join(_FOUND.sub(lambda found: found["quote"] or "", text).split())


def without_quotes(text: str) -> str:
    return " ".join(regex.sub(r'[«‹] | [»›]|["“”„«»‹›「」『』]', "", text).split())


def brackets(text: str) -> list[Mark]:
    """The brackets in `text`, as marks. They stay in it, since models mostly put them in the right place."""
    marks, unclosed = list[Mark](), list[tuple[str, Mark]]()
    for found in _BRACKET.finditer(text):
        marks.append(Mark(found[0], found.start() + (not found["opens"]), bool(found["opens"])))
        _pair(marks[-1], "(", not found["opens"], unclosed)
    return marks


def without_brackets(text: str) -> str:
    return regex.sub(r" (?=[ ,.])", "", _BRACKET.sub(" ", text).replace("   ", " ")).strip()


def take_apart(line: str, language: str) -> tuple[str, list[str], list[Mark]]:
    """The normalised text of a line, the original of each `OBJECT` in it, and its marks."""
    objects: list[str] = []
    matches: list[regex.Match[str]] = []

    def noted(found: regex.Match[str]) -> str:
        (objects.append(found[0]) if found["object"] else matches.append(found))
        return OBJECT if found["object"] else _MARK

    text = normalize(_FOUND.sub(noted, line) if _MAY_HAVE.search(line) else line, language)
    if not matches:
        return text, objects, []
    first, *rest = text.split(_MARK)
    pieces, marks, unclosed = [first.rstrip()], list[Mark](), list[tuple[str, Mark]]()
    size, spaced, before = len(pieces[0]), first.endswith(" "), first
    for found, after in zip(matches, rest, strict=True):
        name = '"' if found["quote"] else (found["name"] or "").lower()
        opens = not size or (
            _opens_quote(found[0], before, after, unclosed)
            if found["quote"]
            else bool(name) and not found["slash"]
        )
        space = " " * (
            after.startswith(" ")
            if opens
            else before.endswith(" ") and not (marks and marks[-1].text.endswith(" ") and not before.strip())
        )
        mark = Mark(
            found[0] + space if opens else space + found[0],
            size + (opens and spaced),
            opens,
            breaks=bool(found["tab"] or _BLOCK.fullmatch(name)),
        )
        _pair(mark, name, bool(found["slash"]) or not opens, unclosed)
        marks.append(mark)
        spaced = (
            bool(size) and (spaced or after.startswith(" ")) and (opens or not after.startswith((",", ".")))
        )
        if words := after.strip():
            pieces.append(" " * spaced + words)
            size, spaced = size + len(pieces[-1]), after.endswith(" ")
        before = after
    return "".join(pieces), objects, marks


def _opens_quote(sign: str, before: str, after: str, unclosed: list[tuple[str, Mark]]) -> bool:
    """Whether a quotation mark opens. Languages differ on which one does, so its neighbours decide first."""
    leans_left, leans_right = before[-1:] not in ("", " ", "(", "["), after[:1].isalnum()
    if leans_left != leans_right and (leans_right or not after[:1].strip()):
        return leans_right
    return sign in "„「『" or (sign not in "”»›」』" and all(name != '"' for name, _ in unclosed[-9:]))


def _pair(mark: Mark, name: str, closes: bool, unclosed: list[tuple[str, Mark]]) -> None:
    """Note a mark that opens, or join one that closes to its opener. Any opener between stays single."""
    if not closes:
        unclosed += [(name, mark)] * bool(name)
    elif depth := next((n for n, (other, _) in enumerate(reversed(unclosed[-9:]), 1) if other == name), 0):
        unclosed[-depth][1].closer = mark
        del unclosed[-depth:]
