import dataclasses
import random

import numpy as np
import pytest
import torch
import toy

from hf_runmt import prepare
from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.base import Term
from hf_runmt.data.batches import Pairs, Sentences
from hf_runmt.lexicon.phrases import link_tokens, phrase_pairs
from hf_runmt.training.guiding import Guiding
from hf_runmt.training.recombining import Recombining


def test_tokens_are_linked_across_changes_of_order_and_words_with_no_partner():
    rng, rows, truths = random.Random(0), [], []
    for _ in range(300):
        first = rng.sample(range(40), rng.randint(3, 9))
        order = [1, 0, *range(2, len(first))]
        second = [first[at] + 100 for at in order]
        second.insert(spare := rng.randint(0, len(second)), 200)
        rows.append((np.array(first), np.array(second)))
        truths.append({(at, place + (place >= spare)) for place, at in enumerate(order)})
    found = {n: set(zip(*(links > 0.4).nonzero(), strict=True)) for n, links in link_tokens(rows)}
    assert sum(found[number] == truth for number, truth in enumerate(truths)) > 285


def test_no_link_leads_out_of_a_phrase_pair():
    links = np.zeros((5, 4))  # The first side's second word has two tokens, and its last has no partner.
    links[[0, 1, 2, 3], [0, 2, 2, 1]] = 1, 0.3, 0.3, 1
    found = phrase_pairs(links, [np.array([0, 1, 3, 4]), np.arange(4)]).tolist()
    assert found == [[0, 1, 0, 1, 1], [0, 4, 0, 3, 3], [1, 3, 2, 3, 1], [1, 4, 1, 3, 2], [3, 4, 1, 2, 1]]
    assert not len(phrase_pairs(links * 0, [np.arange(5), np.arange(4)]))


def recombined(corpora, languages, seed=0):
    backbone, corpus = backbone_for(toy.random_model(corpora), corpora.tokenizer), corpora.corpora[0]
    pairs = Pairs(*(Sentences.of(corpus.read(x, np.arange(200)), x, backbone.vocabulary) for x in languages))
    before = backbone.decode_text(pairs.source)
    torch.manual_seed(seed)
    Recombining(backbone, corpora)(pairs)
    return before, backbone.decode_text(pairs.source), backbone.decode_text(pairs.target)


@pytest.mark.parametrize("languages", [("aa", "bb"), ("bb", "aa")])
def test_most_pairs_are_new_and_still_say_the_same_on_both_sides(corpora, languages):
    def meanings(line, language):
        known = {word: meaning for meaning, word in toy.WORDS[language].items()}
        return sorted(known[word] for word in line.lower().replace(".", " ").split())

    before, sources, targets = recombined(corpora, languages)
    assert 100 < sum(map(str.__ne__, before, sources)) < 170
    same = [
        meanings(a, languages[0]) == meanings(b, languages[1]) for a, b in zip(sources, targets, strict=True)
    ]
    assert sum(same) > 190
    assert recombined(corpora, languages)[1] == sources != recombined(corpora, languages, seed=1)[1]


def test_a_word_list_is_swapped_in_and_other_pairs_are_left_alone(data, tmp_path):
    listed = {x: toy.write(tmp_path / f"words.{x}", [word]) for x, word in (("aa", "zuzu"), ("bb", "qoqo"))}
    corpora = prepare(dataclasses.replace(data, dictionary=[listed]), tmp_path / "data")
    _, sources, targets = recombined(corpora, ("aa", "bb"))
    counts = [line.lower().count("zuzu") for line in sources]
    assert sum(counts) > 10
    assert counts == [line.lower().count("qoqo") for line in targets]

    backbone = backbone_for(toy.random_model(corpora), corpora.tokenizer)
    pairs = Pairs(toy.sentences(backbone, "aa"), toy.sentences(backbone, "cc"))
    before = pairs.source.tolist(), pairs.target.tolist()
    Recombining(backbone, corpora)(pairs)
    assert (pairs.source.tolist(), pairs.target.tolist()) == before


def guided(corpora, backbone, languages, count=12):
    pairs = Pairs(*(toy.sentences(backbone, language, count) for language in languages))
    Guiding(backbone, corpora)(pairs)
    return pairs


@pytest.mark.parametrize("languages", [("aa", "bb"), ("bb", "aa")])
def test_a_words_best_partner_is_its_translation(corpora, backbone, languages):
    pairs = guided(corpora, backbone, languages)
    best = pairs.source.closed().ids.gather(1, pairs.partners.argmax(-1))
    words = {
        " " + toy.WORDS[languages[1]][meaning]: " " + word
        for meaning, word in toy.WORDS[languages[0]].items()
    }
    written, read = (
        corpora.tokenizer.convert_ids_to_tokens(ids[pairs.target.closed().mask].tolist())
        for ids in (pairs.target.closed().ids, best)
    )
    assert read == [words.get(token, token) for token in written]
    assert guided(corpora, backbone, ("aa", "cc")).partners is None


def test_guidance_is_the_same_however_batches_are_packed_and_falls_with_training(corpora, backbone):
    def guidance(*batches):
        total, sums = backbone.loss(backbone.model, [Term(batch) for batch in batches])
        return total - sums.sum()

    there, back = guided(corpora, backbone, ("aa", "bb")), guided(corpora, backbone, ("bb", "aa"), 5)
    plain, halves = guided(corpora, backbone, ("aa", "cc")), map(there.take, torch.arange(12).chunk(2))
    before = guidance(there).item()
    assert guidance(plain, back, there).item() == pytest.approx(before + guidance(back).item(), abs=0.05)
    assert guidance(*halves).item() == pytest.approx(before, abs=0.05)
    optimizer = torch.optim.Adam(backbone.model.parameters(), 0.01)
    for _ in range(15):
        optimizer.zero_grad()
        guidance(there).backward()
        optimizer.step()
    assert guidance(there).item() < 0.7 * before
