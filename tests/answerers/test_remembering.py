import toy

from hf_runmt import Translator
from hf_runmt.answerers import ByModel
from hf_runmt.answerers.wrappers import Remembering
from hf_runmt.text.sentences import split_sentences


def test_each_line_is_translated_once_for_each_direction_and_search(backbone):
    rows, lines = [], list(dict.fromkeys(toy.lines("aa", 12, 5)))[:8]

    class Counting(ByModel):
        def __call__(self, requests):
            rows.append(sum(map(len, requests)))
            return super().__call__(requests)

    plain = Translator(backbone.model, backbone.tokenizer).unguarded()
    translate = Translator(Remembering(Counting(backbone))).unguarded()
    calls = [
        (lines[:5], "bb", {}),
        (lines + lines, "bb", {"via": None, "agree": {}}),
        ([f" {line} " for line in lines], "bb", {}),
        (lines, "bb", {"num_beams": 1}),
        (lines, "cc", {}),
        (lines, "cc", {"via": "bb"}),
    ]
    for text, target, options in calls:
        assert translate(text, "aa", target, **options) == plain(text, "aa", target, **options)
    assert translate.candidates(lines, "aa", "bb") == plain.candidates(lines, "aa", "bb")
    halfway = {text.strip() for line in plain(lines, "aa", "bb") for text in split_sentences(line, "bb")}
    assert rows[:5] == [5, 3, 8, 8, sum(any(map(str.isalpha, text)) for text in halfway)]
