"""Each objective's loss against its equation, worked out one sentence at a time with stock model calls."""

import pytest
import torch
import toy
from accelerate import Accelerator
from reference import Reference, assert_same

from hf_runmt import RunmtTrainingArguments
from hf_runmt.backbones.base import Term
from hf_runmt.decoding import Engine
from hf_runmt.model.attention import PaddedContext
from hf_runmt.objectives import (
    MASS,
    MLM,
    RABT,
    RAT,
    TLM,
    XBT,
    BackTranslation,
    Denoising,
    HighOrderBackTranslation,
    Pairs,
    Search,
    Sentences,
    Supervised,
)
from hf_runmt.training.feed import Feed, Reader

AS_SAVED = {"batch_size": 5, "drop_unusable": False, "search": Search(length_ratio=2, length_slack=10)}


def listed(sentences):
    return [(sentences.language, ids) for ids in sentences.tolist()]


@pytest.fixture
def step(backbone, corpora, tmp_path):
    """The loss of a first step, its batches, and the real sentences that it was given."""

    def run(objective, **options):
        args = RunmtTrainingArguments(tmp_path, max_steps=1, use_cpu=True, **options)
        reader = Reader(objective, corpora.covering(objective.reads))
        feed = Feed([reader], corpora.vocabulary, Engine(backbone), args, Accelerator())
        terms, stream = next(feed.starting_at(0)).terms, reader.stream(corpora.vocabulary, args.seed)
        return (
            backbone.loss(backbone.model, terms)[0],
            [term.batch for term in terms],
            list(map(listed, stream[0])),
        )

    return run


def rat(m, s, r, denoise=False):
    t = m.translate("cc", s, r)
    t = m.translate("cc", t) if denoise else t
    return m.loss(s, t, 0.1) + m.loss(r, t, 0.1)


EQUATIONS = {
    Supervised("aa", "bb", batch_size=5): lambda m, s, r: m.loss(s, r),
    Supervised("bb", "aa", batch_size=5, weight=0.25): lambda m, r, s: m.loss(r, s) / 4,
    BackTranslation("cc", "aa", **AS_SAVED): lambda m, t: m.loss(m.translate("aa", t), t),
    HighOrderBackTranslation("aa", ("bb", "cc"), **AS_SAVED): lambda m, s: m.loss(
        m.translate("cc", m.translate("bb", s)), s
    ),
    RAT("aa", "bb", "cc", **AS_SAVED): rat,
    RAT("aa", "bb", "cc", denoise=True, **AS_SAVED): lambda m, s, r: rat(m, s, r, denoise=True),
    RABT("aa", "bb", "cc", **AS_SAVED): lambda m, s, r: (
        m.loss(m.translate("cc", s, r), s) + m.loss(m.translate("cc", s, r), r)
    ),
    XBT("aa", "bb", "cc", **AS_SAVED): lambda m, s, r: (
        m.loss(m.translate("cc", s), r) + m.loss(m.translate("cc", r), s)
    ),
}


@pytest.mark.parametrize("objective", EQUATIONS, ids=lambda objective: objective.label)
def test_translation_losses(backbone, step, objective):
    loss, _, real = step(objective)
    assert_same(loss, EQUATIONS[objective](Reference(backbone.model), *real), backbone.model)


def test_sampled_back_translation(backbone, step):
    loss, (pairs,), (real,) = step(BackTranslation("cc", "aa", **{**AS_SAVED, "search": Search(sample=True)}))
    reference = Reference(backbone.model)
    assert [ids[:4] for ids in pairs.source.tolist()] != [
        ids[:4] for _, ids in reference.translate("aa", real)
    ]
    assert_same(loss, reference.loss(listed(pairs.source), real), backbone.model)


def test_unusable_translations_get_no_weight(backbone, step):
    loss, (pairs,), (real,) = step(BackTranslation("cc", "aa", batch_size=30, search=Search(sample=True)))
    usable = pairs.source.usable.tolist()
    assert set(usable) == {True, False}
    assert_same(
        loss, Reference(backbone.model).loss(listed(pairs.source), real, weights=usable), backbone.model
    )


def test_a_batch_with_nothing_usable_costs_nothing(backbone, step):
    backbone.model.output_bias.data[2] = -50
    assert step(BackTranslation("cc", "aa"))[0].item() == 0


def test_denoising_with_the_trainers_label_smoothing(backbone, step):
    loss, (pairs,), (real,) = step(Denoising("cc", batch_size=9), label_smoothing_factor=0.2)
    assert listed(pairs.source) != real
    assert_same(loss, Reference(backbone.model).loss(listed(pairs.source), real, 0.2), backbone.model)


def encoder_states(model, ids, positions, languages):
    """The encoder on one unpadded sentence, with attention written out."""

    class Plain:
        def attend_self(self, layer, qkv):
            query, key, value = qkv.permute(1, 2, 0, 3)
            return ((query @ key.mT / query.shape[-1] ** 0.5).softmax(-1) @ value).transpose(0, 1).flatten(1)

    return model.encoder(
        model.embeddings(torch.tensor(ids)), torch.tensor(positions), torch.tensor(languages), Plain()
    )


def log_probs(model, states):
    return (states @ model.embeddings.weight.T + model.output_bias).log_softmax(-1)


@pytest.mark.parametrize(
    "objective", [MLM("cc", batch_size=12), TLM("aa", "bb", batch_size=12)], ids=["mlm", "tlm"]
)
def test_masked_losses(backbone, step, objective):
    loss, (masked,), real = step(objective)
    losses = []
    for row, sides in enumerate(zip(*real, strict=True)):
        original = [token for _, ids in sides for token in [*ids, 2]]
        positions = [at for _, ids in sides for at in range(len(ids) + 1)]
        languages = [toy.LANGUAGES.index(language) for language, ids in sides for _ in range(len(ids) + 1)]
        seen, hidden = (
            masked.ids[row][masked.mask[row]].tolist(),
            masked.labels[row][masked.mask[row]] != -100,
        )
        predicted = log_probs(backbone.model, encoder_states(backbone.model, seen, positions, languages))
        losses += [-predicted[at, original[at]] for at in hidden.nonzero().flatten()]
    assert_same(loss, torch.stack(losses).mean(), backbone.model)


def test_mass_loss(backbone, step):
    loss, (pairs,), (real,) = step(MASS("cc", batch_size=9))
    model, losses = backbone.model, []
    for seen, start, (_, ids) in zip(pairs.source.tolist(), pairs.offsets.tolist(), real, strict=True):
        span = ids[start : start + round(len(ids) / 2)]
        assert (seen[:start], seen[start + len(span) :]) == (ids[:start], ids[start + len(span) :])
        states = encoder_states(model, [*seen, 2], list(range(len(ids) + 1)), [2])[None]
        at = torch.arange(len(span))
        context = PaddedContext(states, torch.ones(1, len(ids) + 1, dtype=torch.bool), at, 0.0, None)
        decoded = model.decoder(
            model.embeddings(torch.tensor([[1, *span[:-1]]])), at + start, torch.tensor(2), context
        )
        losses.append(-log_probs(model, decoded[0])[at, span])
    assert_same(loss, torch.cat(losses).mean(), model)


def test_terms_in_one_forward_pass_equal_their_sum(backbone):
    a, b = toy.sentences(backbone, "aa"), toy.sentences(backbone, "bb")
    batches = [
        *MLM("aa").pairs(a),
        Pairs(a, b, torch.rand(12)),
        *MASS("bb").pairs(b),
        *TLM("aa", "bb").pairs(a, b),
    ]
    terms = [Term(batch, 0.01 * (n + 1), 0.05 * n) for n, batch in enumerate(batches)]
    total, sums = backbone.loss(backbone.model, terms)
    alone = [backbone.loss(backbone.model, [term]) for term in terms]
    torch.testing.assert_close(sums, torch.cat([each for _, each in alone]))
    assert_same(total, sum(each for each, _ in alone), backbone.model)


def test_mbart_loss_equals_its_own_forward_pass(mbart):
    source, target = toy.lines("aa", 4, 5), toy.lines("bb", 4, 5)
    sides = [
        Sentences.of(mbart.encode_text(text, name), name, mbart.vocabulary)
        for text, name in [(source, "en"), (target, "ro")]
    ]
    total, _ = mbart.loss(mbart.model, [Term(Pairs(*sides, torch.tensor([1, 0.5, 0, 2])))])
    tokenizer, expected = mbart.tokenizer, 0
    tokenizer.src_lang, tokenizer.tgt_lang = "en_XX", "ro_RO"
    for text, translation, weight in zip(source, target, [1, 0.5, 0, 2], strict=True):
        batch = tokenizer(text, text_target=translation, return_tensors="pt")
        each = -mbart.model(**batch).logits.log_softmax(-1).gather(2, batch.labels[..., None]).squeeze(2)
        expected += weight * each[batch.labels != tokenizer.convert_tokens_to_ids("ro_RO")].sum()
    torch.testing.assert_close(total, expected)
