"""Three invented languages that say the same things with different words, and models to go with them."""

import random
import socket

import torch

from hf_runmt import DataSettings, new_model
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.data.batches import Sentences
from hf_runmt.data.survey import CorpusSurvey, Survey

LANGUAGES = ("aa", "bb", "cc")
KINDS = {"noun": 14, "verb": 8, "adjective": 6}
# No two languages share a letter, so no word can be matched by its spelling.
LETTERS = {"aa": ("bcdfg", "ae"), "bb": ("hjklm", "io"), "cc": ("nprst", "uy")}
TINY = ModelSettings(
    d_model=32, ffn_dim=64, encoder_layers=2, decoder_layers=2, num_attention_heads=2, dropout=0.0
)


def _words(language):
    consonants, vowels = LETTERS[language]
    syllables = [consonant + vowel for consonant in consonants for vowel in vowels]
    words = random.Random(language).sample([a + b for a in syllables for b in syllables], sum(KINDS.values()))
    return dict(zip([(kind, n) for kind, count in KINDS.items() for n in range(count)], words, strict=True))


WORDS = {language: _words(language) for language in LANGUAGES}


def meanings(count, seed):
    """Each noun goes with a few verbs and adjectives of its own, which is what makes it recognisable."""
    habits, rng = random.Random(0), random.Random(seed)
    nouns = range(KINDS["noun"])
    verbs = [habits.sample(range(KINDS["verb"]), 3) for _ in nouns]
    adjectives = [habits.sample(range(KINDS["adjective"]), 2) for _ in nouns]

    def phrase():
        (noun,) = rng.choices(nouns, [1 / (n + 2) for n in nouns])
        described = [("adjective", rng.choices(adjectives[noun], [3, 1])[0])] if rng.random() < 0.5 else []
        return [*described, ("noun", noun)]

    for _ in range(count):
        subject = phrase()
        yield subject, ("verb", rng.choices(verbs[subject[-1][1]], [4, 2, 1])[0]), phrase()


def say(meaning, language):
    subject, verb, thing = meaning
    order = -1 if language == "bb" else 1  # Its adjectives follow the noun.
    return (
        " ".join(WORDS[language][word] for word in [*subject[::order], verb, *thing[::order]]).capitalize()
        + "."
    )


def lines(language, count, seed):
    return [say(meaning, language) for meaning in meanings(count, seed)]


def in_script(line, code):
    """With letters of the script that a real language is written in."""
    first = {"fa": 0x0671, "zh": 0x4E00}.get(code)
    return "".join(chr(first + ord(x.lower()) - 97) if first and x.isalpha() else x for x in line)


def write(path, text_lines):
    path.write_text("".join(line + "\n" for line in text_lines), "utf-8")
    return path


def write_data(folder, count=3000):
    """aa-bb pairs, unrelated cc text, and a three-way test set."""
    return DataSettings(
        parallel=[{name: write(folder / f"train.{name}", lines(name, count, 1)) for name in ("aa", "bb")}],
        mono=[{"cc": write(folder / "mono.cc", lines("cc", count, 2))}],
        test=[{name: write(folder / f"test.{name}", lines(name, 40, 3)) for name in LANGUAGES}],
        deduplicate=False,  # With so few possible sentences, repeats are what show the words' habits.
    )


def survey(data, words, lines=None):
    """What the planner would see in files with `words` in each language."""
    corpora = []
    for files in data.training:
        shares = {name: words // sum(name in other for other in data.training) for name in files}
        corpora.append(CorpusSurvey(files, lines or max(1000, words // 20), shares, []))
    return Survey(corpora, [], [], [])


def random_model(corpora, settings=TINY, seed=0):
    """Sharp, varied predictions that sometimes end, so that searches have real choices to make."""
    torch.manual_seed(seed)
    model = new_model(corpora, settings).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.3)
        model.output_bias[model.config.eos_token_id] += 2
    return model


def sentences(backbone, language, count=12, seed=5):
    return Sentences.of(
        backbone.encode_text(lines(language, count, seed), language), language, backbone.vocabulary
    )


def loopback_rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return ["--master_addr=127.0.0.1", f"--master_port={free.getsockname()[1]}"]


def assert_refused(result, *phrases):
    status, out, err = result
    message = err.splitlines()[-1]
    assert (status, out) == (1, "")
    assert message.startswith("hf-runmt: ")
    assert all(phrase in message for phrase in phrases), message
