"""Numbers, names, markup, capitals and sentences come through, whatever the model writes."""

import logging
import random
import re
from xml.etree import ElementTree

import pytest
from scripted import scripted, word_by_word

from hf_runmt import Translator
from hf_runmt.model.normalization import SLOTS
from hf_runmt.text.sentences import split_sentences

PARTS = [
    *(
        "47",
        "12/03/2026",
        "9:15",
        "500 mg",
        "$86",
        "٣٣",
        "COVID-19",
        "½",
        ".51",
        "<62",
        "8pm",
        "1 1/4",
        "CO₂",
    ),
    *("info@example.org", "https://example.org/a_(b)?c=d&e=f", "www.example.net", "@awa", "&amp;"),
    *("%s", "%(name)s", "{count}", "{{ user }}", "🙂", "👩🏽‍⚕️", "🇲🇱", "<br/>", "\ufffc", "\U000f0001"),
]
WORDS = [
    "the",
    "door",
    "is",
    "Open",
    "now,",
    "we",
    "go.",
    "Tom",
    "don't",
    "Sikasso",
    "NOT",
    "你好",
    "“go”",
    "why?",
]
RULES = {
    "echoes": str,
    "drops everything": lambda text: "Il est ici.",
    "is silent": lambda text: "",
    "says it twice": lambda text: f"{text} {text}"[:99],
    "reverses": lambda text: " ".join(reversed(text.split())),
    "invents": lambda text: f"Il a 1999 ans {SLOTS[3]} <i> %s 🙂 {text[:20]}",
    "loops": lambda text: text[:12] + " de la" * 9,
}


def mixture(rng):
    """A line of words, different parts and nested tags; and its parts."""
    parts = rng.sample(PARTS, rng.randrange(6))
    pieces = [*parts, *rng.choices(WORDS, k=rng.randrange(1, 12))]
    rng.shuffle(pieces)
    for name in "bisu"[: rng.randrange(5)]:
        start = rng.randrange(len(pieces))
        stop = rng.randrange(start, len(pieces)) + 1
        pieces[start:stop] = [f"<{name}>{' '.join(pieces[start:stop])}</{name}>"]
        parts += [f"<{name}>", f"</{name}>"]
    return rng.choice(["", "  ", "\t"]) + " ".join(pieces) + rng.choice(["", " ", "\u00a0"]), parts


def parents(line):
    tags = "".join(re.findall("</?[bisu]>", line))
    return {
        child.tag: parent.tag
        for parent in ElementTree.fromstring(f"<p>{tags}</p>").iter()
        for child in parent
    }


def assert_whole(translate, target, count):
    rng = random.Random(0)
    cases = [mixture(rng) for _ in range(count)]
    for (line, parts), output in zip(cases, translate([line for line, _ in cases], *target), strict=True):
        assert [output.count(part) for part in parts] == [1] * len(parts), (line, output)
        assert sorted(re.findall(r"\d+", output)) == sorted(re.findall(r"\d+", line)) or "٣" in line, (
            line,
            output,
        )
        assert parents(output) == parents(line), (line, output)
        assert (
            re.fullmatch(r"(\s*)\S.*?(\s*)", output).groups()
            == re.fullmatch(r"(\s*)\S.*?(\s*)", line).groups()
        )
        assert not set(output) & set(SLOTS)


@pytest.mark.parametrize("slots", [True, False])
@pytest.mark.parametrize("rule", RULES)
def test_each_part_comes_once_tags_stay_nested_and_space_is_kept(rule, slots):
    assert_whole(scripted(RULES[rule], slots, habits={}), ("en", "fr"), 120)


def test_the_same_holds_for_random_weights(backbone):
    assert_whole(Translator(backbone.model, backbone.tokenizer), ("aa", "bb"), 10)


def test_the_same_holds_for_a_pretrained_family(mbart):
    assert_whole(Translator(mbart.model, mbart.tokenizer), ("en", "fr"), 5)


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("THE DOOR IS OPEN.", ["The door is open."]),
        ("I THINK TOM IS HERE.", ["I think Tom is here."]),
        ("The Dog Is In The Garden", ["The dog is in the garden."]),
        ("Dogs Open the Door of the Garden", ["Dogs open the door of the garden."]),
        ("where is the station", ["Where is the station?"]),
        ("i see tom", ["I see Tom."]),
        ("“I am tired.”", ["I am tired."]),
        ("« I am tired! »", ["I am tired!"]),
        ("  - Close the window.", ["Close the window."]),
        ("2) Close the window:", ["Close the window."]),
        ("He is here. She is not.", ["He is here.", "She is not."]),
        ("he is here. she is not", ["He is here.", "She is not."]),
        ("<p>Go home</p><p>Come here</p>", ["Go home.", "Come here."]),
        ("I like it 🙂", ["I like it."]),
        ("Wait for me...", ["Wait for me."]),
        ("[DOOR OPENS]", ["Door opens."]),
        ("iv. Go home.", ["Go home."]),
        ("...and he left.", ["And he left."]),
        ("Go home\tCome here", ["Go home.", "Come here."]),
        ("« Go home », he said.", ["Go home, he said.", "Go home."]),
        ("Read [the book](https://example.org).", ["Read the book.", "The book."]),
        ("TOM: go home.", ["Tom: go home."]),
        ("1984", []),
        ("---", []),
        ("https://example.org 🙂", []),
    ],
)
def test_the_model_reads_plain_sentences_and_the_style_comes_back(line, read):
    translate = scripted()
    assert translate([line], "en", "fr")[0] in (line, line.replace("tom", "Tom"), line.replace("TOM", "Tom"))
    assert translate.asked == read


def test_either_apostrophe_is_read_alike():
    translate = scripted()
    assert len(set(translate(["I don't know.", "I don’t know.", "I donʼt know."], "en", "fr"))) == 1
    assert set(translate.asked) == {"I don't know."}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Open <b>the door</b> now.", "Ouvre <b>la porte</b> maintenant."),
        ("Open the <a href='x.html'>door</a>.", "Ouvre la <a href='x.html'>porte</a>."),
        ("Now <i>open “the door”</i> 🙂", "Maintenant <i>ouvre “la porte”</i> 🙂"),
        ("“Open the door,” she said.", "“Ouvre la door,” elle dit."),
        ("Open the DOOR now.", "Ouvre la PORTE maintenant."),
    ],
)
def test_marks_go_round_the_matching_words(line, expected):
    words = {"open": "ouvre", "the": "la", "door": "porte", "now": "maintenant", "she": "elle", "said": "dit"}
    assert scripted(word_by_word(words))([line], "en", "fr") == [expected]


def test_tags_follow_words_that_change_places():
    said = {"I have a red car.": "J'ai une voiture rouge.", "Red.": "Rouge.", "Car.": "Voiture."}
    output = scripted(said.get)(["I have a <i>red</i> <b>car</b>."], "en", "fr")
    assert output == ["J'ai une <b>voiture</b> <i>rouge</i>."]


@pytest.mark.parametrize("slots", [True, False])
def test_unknown_names_are_kept(slots):
    def mangling(text):
        return text.replace("Amadou", "Je").replace("Sikasso", "Souso")

    output = scripted(mangling, slots, None if slots else {})(["Amadou lives in Sikasso."], "en", "fr")
    assert output == ["Amadou lives in Sikasso."]


def test_numbers_are_written_as_the_target_language_writes_them():
    habits = {"en": {"decimal": "."}, "fr": {"decimal": ",", "zero": "۰"}}
    line = "Pay 1,500 or 2.5 on 12.03.2026, and 0.125 mg."
    assert scripted(habits=habits)([line], "en", "fr") == ["Pay ۱ ۵۰۰ or ۲,۵ on ۱۲.۰۳.۲۰۲۶, and ۰,۱۲۵ mg."]
    unsure = {"en": {"lines": 1}, "fr": {"decimal": ","}}
    assert scripted(habits=unsure)(["Pay 1,500 or 2.5."], "en", "fr") == ["Pay 1,500 or 2,5."]


def test_a_number_may_be_the_word_that_the_pairs_use_and_no_other():
    habits = {"en fr": {"number_words": {"2": "deux"}}}
    assert scripted(lambda _: "J'ai deux chats.", habits=habits)(["I have 2 cats."], "en", "fr") == [
        "J'ai deux chats."
    ]
    assert "2" in scripted(lambda _: "J'ai trois chats.", habits=habits)(["I have 2 cats."], "en", "fr")[0]


@pytest.mark.parametrize(
    "part",
    [
        *(".5 mg", "<5", "+223 20 22 33 44", "(555) 123-4567", "1 1/2", "5pm", "10M", "20 m²", "900 FCFA"),
        *("5'10\"", "北京", "Mr. O'Brien", "iPhone", "Ctrl+S", "C:\\Users\\my_file.txt", "%.2f%%"),
    ],
)
def test_a_part_is_hidden_whole(part):
    def forgetful(text):
        return f"Il voit {''.join(filter(SLOTS.__contains__, text))} ici."

    assert part.removeprefix("Mr. ") in scripted(forgetful)([f"He sees {part} here."], "en", "fr")[0]


def test_brackets_that_the_model_breaks_are_put_back():
    said = {"The dog (a big one) is here.": "Le chien (un grand est ici.", "A big one.": "Un grand."}
    assert scripted(said.get)(["The dog (a big one) is here."], "en", "fr") == [
        "Le chien (un grand) est ici."
    ]


def test_two_numbers_never_run_together():
    (output,) = scripted(lambda text: text.replace(" times ", ","))(["Take 2 times 500 now."], "en", "fr")
    assert output == "Take 2, 500 now."


def test_speech_with_no_punctuation_loses_nothing():
    words = [
        "we",
        "went",
        "to",
        "the",
        "store",
        "and",
        "then",
        "he",
        "saw",
        "my",
        "friend",
        "who",
        "was",
        "there",
        "with",
        "his",
        "mother",
    ] * 6
    translate = scripted()
    assert translate([" ".join(words)], "en", "fr") == [" ".join(words)]
    assert len(translate.asked) > 2


@pytest.mark.parametrize(
    "failure", ["We.", "We go" + " go" * 9, "We wentotototototo to the store with him and her."]
)
def test_a_short_or_looping_draft_is_translated_again_in_halves(failure):
    line = "We went to the store with him, and then we came home to eat."
    (found,) = scripted(lambda text: failure if text == line else text).candidates([line], "en", "fr")
    assert (found[0].text, found[0].flags) == (line, ())


def test_what_cannot_be_mended_is_flagged_and_a_loop_of_the_source_is_not(caplog):
    with caplog.at_level(logging.WARNING):
        ((found,),) = scripted(lambda _: "Il va de la de la de la.").candidates(["He goes."], "en", "fr")
    assert (found.text, found.flags) == ("Il va de la.", ("repeated itself",))
    assert "1 of 1 translations into fr" in caplog.text
    assert scripted()(["No, no, no, no!"], "en", "fr") == ["No, no, no, no!"]
    assert scripted(lambda _: "C'est ton tonton.")(["He is your uncle."], "en", "fr") == ["C'est ton tonton."]


def test_a_model_that_learned_paragraphs_reads_them_whole():
    translate = scripted(habits={"en fr": {"paragraphs": True}})
    translate(["He is here. She is not."], "en", "fr")
    assert translate.asked == ["He is here. She is not."]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        (
            "en",
            ["Dr. Diallo is here. ", "Call me. ", "I paid 3.5 (or so). ", "“Why?” ", "Ask e.g. J. Smith!"],
        ),
        ("en", ["he is here. ", "is she? ", "no"]),
        ("fr", ["M. Keita est là. ", "« Il dort. ", "Elle non. » ", "Quoi ?"]),
        ("es", ["Yo no. ", "¿Y tú?"]),
        ("am", ["ሰላም ነው። ", "እንዴት ነህ።"]),
        ("km", ["ខ្ញុំទៅ។ ", "គាត់មក។"]),
        ("my", ["သူလာသည်။ ", "ငါသွားမည်။"]),
        ("bo", ["ང་འགྲོ། །", "ཁོ་ཡོང་།"]),
        ("hy", ["Նա այստեղ է։ ", "Ես գնում եմ։"]),
        ("ka", ["ის აქ არის. ", "მე მივდივარ."]),
        ("zh", ["他来了。", "“好。”", "她没来！"]),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(language, sentences):
    assert split_sentences("".join(sentences), language) == sentences


@pytest.mark.parametrize(
    "piece", ["<b>", "<b>go</b> ", "“", "1 ", "a", "a.", "{", "(a ", "'a ", "a@", "Ab ", "- "]
)
def test_a_long_run_of_one_thing_comes_through(piece):
    line = "go " + piece * 1500
    (output,) = scripted(habits={})([line], "en", "fr")
    assert sorted("".join(output.lower().split()).replace(",", "")) == sorted("".join(line.lower().split()))


CHEROKEE = "ᎠᎴ ᏥᏌ ᎯᎠ ᏄᏪᏎᎴᎢ."


def test_cherokee_is_neither_shouted_nor_a_row_of_names():
    said = "And Jesus said this to all of those who were with him in the house on that day."
    translator = scripted(lambda _: said, habits={"en": {"scripts": "CHEROKEE"}})
    assert translator([f"ᎠᎴ Ꮎ. {CHEROKEE}"], "en", "fr") == [" ".join([said] * 2)]
    assert translator.asked == ["ᎠᎴ Ꮎ.", CHEROKEE]
    tokenizer = translator.backbone.tokenizer
    assert tokenizer.line_encoder.mark(CHEROKEE, "en") == f" {CHEROKEE}"


def test_cherokee_is_never_written_in_small_letters():
    assert scripted(lambda _: f"Ꮎ {CHEROKEE}")(["and he said this."], "en", "fr") == [f"Ꮎ {CHEROKEE}"]
