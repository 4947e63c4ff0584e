import json
import random

from hf_runmt.data.observing import observe
from hf_runmt.text.habits import merged


def split(lines, _):
    return [line.split() for line in lines]


def made_up(count, letters="bdgklmnrst"):
    rng = random.Random(0)
    return [
        "".join(rng.choice(letters) + rng.choice("aeiou") for _ in range(4)).title() for _ in range(count)
    ]


def test_marks_digits_and_words_are_learned_for_each_language():
    english = [f"We paid {n}.5 to Tom, and don’t owe 1,00{n}." for n in range(9)] + [
        "Where is it?",
        "Where is he?",
    ]
    persian = [f"ما ۲٫{'۰۱۲۳۴۵۶۷۸'[n]} دادیم، خب." for n in range(9)] + ["کجاست؟", "او کجاست؟"]
    found = observe([{"en": english, "fa": persian}], split)
    en, fa = found["en"], found["fa"]
    assert (en.decimal, en.group, en.zero, en.apostrophe, en.stop, en.starts_upper) == (
        ".",
        ",",
        "0",
        "’",
        ".",
        True,
    )
    assert (fa.decimal, fa.zero, fa.question, fa.comma, fa.starts_upper) == ("٫", "۰", "؟", "،", False)
    assert (en.usual["tom"], en.usual["we"], en.questions) == ("Tom", "we", {"where", "where+is"})


def test_the_pairs_say_what_becomes_of_names_and_small_numbers():
    pairs = [(f"we saw {name} in Sikasso on Monday", f"an ye {name} ye Sikaso ntɛnɛ") for name in made_up(30)]
    pairs += [(f"take 2 {word}", f"{word} fila ta") for word in "abcd"] + [
        (f"take 7 {w}", f"{w} 7 ta") for w in "abcdef"
    ]
    pairs += [(f"take 23 {word}", f"{word} mugan ni saba ta") for word in "abcd"]
    found = observe([dict(zip(("en", "bm"), zip(*pairs, strict=True), strict=True))], split)["en bm"]
    assert (found.copies_names, found.paragraphs) == (True, False)
    assert (found.names, found.number_words) == ({"Monday": "", "Sikasso": "Sikaso"}, {"2": "fila"})


def test_nouns_with_capitals_are_not_copied_and_no_rare_word_is_stored():
    nouns, words = made_up(30), made_up(30, "fhjpvwxyz")
    texts = {
        "de": [f"Ich sehe {noun}. Ja." for noun in nouns],
        "en": [f"I see {w.lower()}. Yes." for w in words],
    }
    found = observe([texts], split)
    assert (found["de en"].copies_names, found["de en"].paragraphs, found["de"].capital_nouns) == (
        False,
        True,
        True,
    )
    assert not any(word.lower() in json.dumps(merged({}, found)).lower() for word in nouns + words)


def test_a_little_more_text_adds_words_and_changes_no_habit():
    old = merged({}, observe([{"en": [f"We owe {n}.5 now." for n in range(9)]}], split))
    new = merged(old, observe([{"en": ["they go", "they come"]}], split))["en"]
    assert (new["stop"], sorted(new["words"].split())) == (".", ["now", "owe", "they", "we"])
