import json
import random
import unicodedata

import pytest
from transformers import AutoTokenizer

from hf_runmt import UserError
from hf_runmt.data.vocabulary import train_tokenizer
from hf_runmt.model.languages import canonical_language, find_language
from hf_runmt.model.normalization import normalize

TEXTS = {
    "en": ["The cat saw Tom.", "Tom saw the cat, and I didn't.", "Where is the café?"],
    "ro": ["Așteaptă puțin la școală."],
    "tr": ["Beş kişi geliyor."],
    "fa": ["من می\u200cروم و یک کتاب می\u200cخرم"],
    "ar": ["هذا كتاب جديد في البيت"],
    "zh": ["我喜欢这家café的咖啡。", "我们喜欢学习汉语。"],
    "zh-Hant": ["我們喜歡學習漢語。"],
}


def twice(lines):
    """Each line in two forms, since no token is learned from one line alone."""
    return [*lines, *(f"{line} 2" for line in lines)]


@pytest.fixture(scope="module", params=["new", "reloaded"])
def tokenizer(request, tmp_path_factory):
    tokenizer = train_tokenizer(
        {name: twice(text) for name, text in TEXTS.items()}, dict.fromkeys(TEXTS, 1), 1000, 0.5
    )
    if request.param == "new":
        return tokenizer
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def ids(tokenizer, text, language):
    return tokenizer(text, src_lang=language).input_ids


def round_trip(tokenizer, text, language):
    return tokenizer.decode(ids(tokenizer, text, language), skip_special_tokens=True)


@pytest.mark.parametrize(
    ("language", "variant", "standard"),
    [
        ("ro", "Aşteaptă puţin", "Așteaptă puțin"),
        ("ro", "s\u0326coala\u0306", "școală"),
        ("ro", "s\u0327coala\u0306", "școală"),
        ("fa", "يك كتاب", "یک کتاب"),
        ("zh", "我們喜歡學習漢語。", "我们喜欢学习汉语。"),
        ("en", "\ufeff The\tcat\u2028saw\x00Tom.\r", "The cat saw Tom."),
    ],
)
def test_variants_get_the_same_ids(tokenizer, language, variant, standard):
    assert ids(tokenizer, variant, language) == ids(tokenizer, standard, language)
    assert round_trip(tokenizer, variant, language) == standard


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("tr", "Beş kişi"),
        ("ar", "كتاب في"),
        ("fa", "می\u200cروم"),
        ("zh", "我喜欢这家café的咖啡。"),
        ("zh-Hant", "我們喜歡學習漢語。"),
        ("en", "It’s <b> & 👩‍👩‍👧 ᚠᚢᚦ ▁ <0x41>"),
        ("en", "lower case first"),
        ("en", "¿«Dónde» está l'homme-orchestre?"),
        ("en", "USA, iPhone, İstanbul, ǅungla, ẞ"),
        ("en", "ßtraße"),
        ("en", ""),
    ],
)
def test_text_survives(tokenizer, language, text):
    assert round_trip(tokenizer, text, language) == text


def test_any_line_survives_up_to_normalisation(tokenizer):
    rng = random.Random(0)
    pools = [
        "aAıİßǅσςΣ '’¿.-1\x01\x02\x03\u0301\u200c我們",
        *(map(chr, range(top)) for top in (0x700, 0x20000)),
    ]
    pools = [list(pool) for pool in pools]
    for _ in range(3000):
        text = "".join(rng.choice(rng.choice(pools)) for _ in range(rng.randrange(12)))
        language = rng.choice(list(TEXTS))
        assert round_trip(tokenizer, text, language) == normalize(text, language), ascii(text)


def test_normalisation_without_special_rules_is_nfc():
    assert normalize("ﬁ ½ Ａ e\u0301", "xx") == unicodedata.normalize("NFC", "ﬁ ½ Ａ e\u0301") == "ﬁ ½ Ａ é"


def test_chinese_is_split_into_words_but_latin_is_not(tokenizer):
    assert tokenizer.tokenize("我喜欢这家café的咖啡。", src_lang="zh") == [
        "我",
        "喜欢",
        "这家",
        "café",
        "的",
        "咖啡",
        "。",
    ]


def test_a_word_has_the_same_token_wherever_it_stands(tokenizer):
    assert tokenizer.tokenize("The cat saw Tom", src_lang="en") == [" the", " cat", " saw", " Tom"]
    assert tokenizer.tokenize("Tom saw (the cat", src_lang="en").count(" the") == 1
    assert tokenizer.tokenize("Tom saw", src_lang="en")[0] == " Tom"


def test_control_tokens_in_text_are_text(tokenizer):
    text = "A </s> b <mask> c <pad> <s>"
    encoded = ids(tokenizer, text, "en")
    assert [token for token in encoded if token in tokenizer.all_special_ids] == [tokenizer.eos_token_id]
    assert tokenizer.encode_lines([text], "en") == [encoded[:-1]]
    assert tokenizer.decode(encoded) == text + "</s>"


def test_each_side_is_normalised_for_its_own_language(tokenizer):
    batch = tokenizer(["Beş"], text_target=["Aşteaptă"], src_lang="tr", tgt_lang="RO", return_tensors="pt")
    assert tokenizer.batch_decode(batch.input_ids, skip_special_tokens=True) == ["Beş"]
    assert tokenizer.batch_decode(batch.labels, skip_special_tokens=True) == ["Așteaptă"]
    assert (batch.src_lang_ids.tolist(), batch.tgt_lang_ids.tolist()) == ([2], [1])


def test_a_missing_or_unknown_language_lists_those_there_are(tokenizer):
    for options in ({}, {"src_lang": "de"}):
        with pytest.raises(UserError, match="en, ro, tr"):
            tokenizer("Hello", **options)


def test_small_languages_are_upsampled():
    rng = random.Random(0)

    def text(letters, count):
        words = ["".join(rng.choices(letters, k=6)) for _ in range(60)]
        return [" ".join(rng.choices(words, k=5)) for _ in range(count)]

    samples = {"aa": text("abcdefgh", 2000), "bb": text("stuvwxyz", 100)}
    lengths = [
        sum(
            map(
                len,
                train_tokenizer(samples, {"aa": 20, "bb": 1}, 480, power).encode_lines(samples["bb"], "bb"),
            )
        )
        for power in (1.0, 0.0)
    ]
    assert lengths[1] < 0.7 * lengths[0]


@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize(
    ("rare", "secret"),
    [
        ({"en": ["We met Zyxwabu."], "fr": ["Voici Zyxwabu."]}, "yxw"),
        ({"en": ["We met Zyxwabu."] * 9}, "yxw"),
        ({"en": ["Zyxwabu met Zyxwabu, and Zyxwabu's cat."]}, "yxw"),
        ({"fr": ["Voici Zyxwabu."]}, "yxw"),
        ({"fa": ["من ژاکلین را دیدم"] * 2}, "ژاک"),
        ({"zh": ["我们喜欢诸葛亮。"]}, "诸葛"),
        ({"th": ["ฉันรักสมชาย"]}, "สมช"),
    ],
)
def test_a_name_in_one_line_is_not_written_out(tmp_path, rare, secret, whole_words):
    samples = {"en": [f"We met Tom {number} times." for number in range(200)], "fr": twice(["Voici Tom."])}
    samples |= {language: samples.get(language, []) + lines for language, lines in rare.items()}
    sizes = {language: len(lines) for language, lines in samples.items()}  # All but English are upsampled.
    tokenizer = train_tokenizer(samples, sizes, 2000, 0.5, whole_words)
    tokenizer.save_pretrained(tmp_path)
    for path in tmp_path.glob("*.json"):
        assert secret not in str(json.loads(path.read_text("utf-8"))), path.name
    assert tokenizer.tokenize("Tom met Tom", src_lang="en") == [" Tom", " met", " Tom"]
    for language, lines in rare.items():
        assert whole_words or round_trip(tokenizer, lines[0], language) == lines[0]


@pytest.mark.parametrize("moses", [False, True])
def test_every_piece_is_in_two_lines_of_one_language(moses):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdeé", k=rng.randint(2, 8))) for _ in range(900)]
    samples = {
        language: [" ".join(rng.choices(words, k=5)) for _ in range(count)] * 2
        for language, count in {"en": 200, "fr": 20}.items()
    }
    tokenizer = train_tokenizer(samples, {"en": 10, "fr": 1}, 3000, 0, moses=moses)
    pieces = [token for token in tokenizer.get_vocab() if len(token) > 1 and token.strip().isalpha()]
    assert len(pieces) > 300
    for piece in pieces:
        assert any(sum(piece in f" {line}" for line in set(lines)) > 1 for lines in samples.values()), piece


def test_a_piece_that_two_rare_words_share_is_kept():
    tokenizer = train_tokenizer({"en": ["A walker.", "He walks."]}, {"en": 1}, 999, 0.5)
    assert " walk" in tokenizer.get_vocab()


def test_a_name_in_two_lines_keeps_its_capital_and_its_token():
    tokenizer = train_tokenizer({"en": ["We met Awa.", "Awa left."]}, {"en": 1}, 999, 0.5)
    assert tokenizer.tokenize("Awa", src_lang="en") == [" Awa"]


def test_the_vocabulary_is_the_same_every_time():
    samples = {
        "zh-Hant": ["".join(map(chr, range(0x4E00 + start, 0x4E05 + start))) for start in range(0, 500, 5)]
    }
    first, second = (train_tokenizer(samples, {"zh-Hant": 1}, 320, 0.5).get_vocab() for _ in range(2))
    assert first == second
    assert len(first) <= 320


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("EN", "en"),
        ("zh_CN", "zh"),
        ("zh_tw", "zh-Hant"),
        ("pt_br", "pt-BR"),
        ("ron_Latn", "ro"),
        ("qya", "qya"),
    ],
)
def test_language_codes(code, expected):
    assert canonical_language(code) == expected


def test_a_region_may_be_missing_but_a_script_may_not():
    assert (find_language("pt-BR", ["en", "pt"]), find_language("pt", ["en", "pt-BR"])) == ("pt", "pt-BR")
    for code, known in [("zh-Hant", ["zh"]), ("pt", ["pt-BR", "pt-PT"]), ("pt-BR", ["pt-PT"])]:
        with pytest.raises(UserError):
            find_language(code, known)


@pytest.mark.parametrize("whole_words", [False, True])
def test_the_papers_lossy_steps_are_saved_with_the_tokenizer(tmp_path, whole_words):
    samples = {
        "en": twice(["It’s John's e-mail, “really”."]),
        "ro": twice(["Așteaptă puțin."]),
        "zh": twice(["我们喜欢学习。"]),
    }
    made = train_tokenizer(samples, dict.fromkeys(samples, 1), 999, 0.5, whole_words, True, ["ro"])
    made.save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)

    def words(text, language):
        ids = tokenizer(text, src_lang=language).input_ids
        pieces = [piece.strip() for piece in tokenizer.convert_ids_to_tokens(ids[:-1])]
        return pieces, tokenizer.decode(ids, skip_special_tokens=True)

    assert words(samples["en"][0], "en") == (
        ["it", "'s", "John", "'s", "e-mail", ",", '"', "really", ".", '"'],
        "It's John's e-mail, \"really.\"",
    )
    assert words("Aşteaptă puţin.", "ro") == (["asteapta", "putin", "."], "Asteapta putin.")
    assert words("我們喜欢学习。", "zh") == (["我们", "喜欢", "学习", "。"], "我们喜欢学习。")
    assert words("It's Mary's.", "en")[1] == ("It's <unk>'s." if whole_words else "It's Mary's.")


def test_the_bulk_path_gives_the_tokenizers_own_ids(tokenizer):
    rng, characters = random.Random(0), "aAB  '’¿.1\x03\u200c我们喜欢" + "".join(TEXTS["en"])
    for language in TEXTS:
        lines = ["".join(rng.choices(characters, k=rng.randrange(30))) for _ in range(200)] + TEXTS[language]
        expected = [ids(tokenizer, line, language)[:-1] for line in lines]
        assert tokenizer.encode_lines([normalize(line, language) for line in lines], language) == expected
