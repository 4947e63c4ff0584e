import dataclasses
import threading
import weakref

import pytest
import torch
import toy

from hf_runmt import UserError
from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.native import static
from hf_runmt.data.batches import Request, Search, Sentences
from hf_runmt.decoding import Engine, engine
from hf_runmt.decoding.search import best, draw
from hf_runmt.model.generation import LengthLimits


def stock(backbone, languages, target, **options):
    first, *others = (
        backbone.tokenizer(toy.lines(name, 12, 5), src_lang=name, return_tensors="pt", padding=True)
        for name in languages
    )
    return backbone.model.generate(
        **first, agree=others, tgt_lang=target, return_dict_in_generate=True, output_scores=True, **options
    )


def up_to_eos(sequences, skip=1):
    return [row[: row.index(2)] if 2 in row else row for row in sequences[:, skip:].tolist()]


def ask(backbone, languages, target, **search):
    settings = dataclasses.replace(backbone.default_search(), **search)
    return Request([toy.sentences(backbone, name) for name in languages], target, settings)


@pytest.mark.parametrize("languages", [["aa"], ["aa", "bb"], ["aa", "bb", "cc"]])
@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize(
    "shape", [{"rotary_positions": True, "beam_repetition_penalty": 1.5}, {"pre_norm": False}]
)
def test_engine_equals_stock_generate(corpora, languages, beams, masked, shape):
    model = toy.random_model(corpora, dataclasses.replace(toy.TINY, **shape))
    backbone = backbone_for(model, corpora.tokenizer)
    (reply,) = Engine(backbone, masked)([ask(backbone, languages, "cc", num_beams=beams, n_best=beams)])
    expected = stock(
        backbone, languages, "cc", num_beams=beams, num_return_sequences=beams, use_vocabulary_mask=masked
    )
    assert reply.tolist() == up_to_eos(expected.sequences)
    assert len(set(reply.lengths.tolist())) > 1
    if beams > 1:
        torch.testing.assert_close(
            reply.scores / (reply.lengths + 1), expected.sequences_scores, atol=1e-4, rtol=0
        )


@pytest.mark.parametrize(
    "options", [{"agreement": "logits"}, {"length_penalty": 0.0}, {"length_penalty": 2.0}]
)
def test_search_options_equal_stock_generate(backbone, options):
    plain, reply = Engine(backbone)([ask(backbone, ["aa", "bb"], "cc", **given) for given in ({}, options)])
    assert reply.tolist() == up_to_eos(stock(backbone, ["aa", "bb"], "cc", **options).sequences)
    assert reply.tolist() != plain.tolist()


@pytest.mark.parametrize(
    "search", [{"num_beams": 1}, {"num_beams": 1, "sample": True}, {"num_beams": 3, "n_best": 3}]
)
def test_scores_equal_teacher_forcing(backbone, search):
    request = ask(backbone, ["aa", "bb"], "cc", **search)
    (reply,) = Engine(backbone, use_vocabulary_mask=False)([request])
    labels = reply.closed()
    chances = []
    for source in request.sources:
        ids = source.take(reply.rows).closed().ids
        logits = backbone.model(
            ids,
            src_lang_ids=torch.full((len(ids),), backbone.language_index(source.language)),
            tgt_lang_ids=torch.full((len(ids),), 2),
            labels=labels.ids,
        ).logits.detach()
        logits[..., [0, 1, 3]] = -torch.inf
        chances.append(logits.softmax(-1).gather(2, labels.ids[..., None]).squeeze(2).where(labels.mask, 1))
    alone = torch.stack([chance.log().sum(1) for chance in chances], 1)
    torch.testing.assert_close(reply.source_scores, alone, atol=1e-3, rtol=0)
    torch.testing.assert_close(reply.scores, ((chances[0] + chances[1]) / 2).log().sum(1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("budget", [engine.CPU_BUDGET, (7, 10_000)])
def test_pooled_equals_separate(backbone, monkeypatch, budget):
    requests = [
        ask(backbone, languages, target, num_beams=beams, length_ratio=ratio, length_slack=1)
        for beams in (1, 3)
        for languages, target, ratio in [
            (["aa", "bb"], "cc", 2),
            (["cc"], "aa", 0.5),
            (["aa"], "bb", 1),
            (["aa", "bb", "cc"], "aa", 1),
        ]
    ]
    separate = [Engine(backbone)([request])[0] for request in requests]
    monkeypatch.setattr(engine, "CPU_BUDGET", budget)
    for pooled, alone in zip(Engine(backbone)(requests), separate, strict=True):
        assert pooled.tolist() == alone.tolist()
        assert pooled.usable.equal(alone.usable)
        torch.testing.assert_close(pooled.source_scores, alone.source_scores, atol=1e-3, rtol=0)


def test_greedy_and_sampled_requests_share_one_decode_that_drops_finished_rows(backbone):
    greedy, sampled = (ask(backbone, ["aa"], "cc", num_beams=1, sample=sample) for sample in (False, True))
    (alone,) = Engine(backbone)([greedy])
    encodes, rows = [], []
    backbone.model.encoder.register_forward_hook(lambda *_: encodes.append(1))
    backbone.model.decoder.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    first, second = Engine(backbone)([greedy, sampled])
    assert first.tolist() == alone.tolist() != second.tolist()
    assert len(encodes) == 1
    assert rows[0] == 24 > rows[-1]


def test_decoding_switches_dropout_off_and_back_on(corpora):
    backbone = backbone_for(
        toy.random_model(corpora, dataclasses.replace(toy.TINY, dropout=0.5)), corpora.tokenizer
    )
    request = ask(backbone, ["aa"], "cc")
    (expected,) = Engine(backbone)([request])
    backbone.model.train()
    assert Engine(backbone)([request])[0].tolist() == expected.tolist()
    assert backbone.model.training


def test_output_that_reaches_its_limit_is_unusable(backbone):
    backbone.model.output_bias.data[2] = -50
    request = ask(backbone, ["aa"], "cc", length_ratio=1.3, length_slack=5)
    (reply,) = Engine(backbone)([request])
    assert reply.lengths.tolist() == [int(1.3 * length + 5) for length in request.sources[0].lengths.tolist()]
    assert not reply.usable.any()


def test_mask_keeps_the_target_language_and_lets_names_and_numbers_through(backbone, corpora):
    word = toy.WORDS["aa"]["noun", 0]
    (ids,) = backbone.encode_text([f"{word.title()} {word} Zoë 42."], "aa")
    foreign, name, digit = ids[1], backbone.tokenizer.convert_tokens_to_ids("<0xC3>"), ids[-2]
    request = Request([Sentences.of([ids], "aa", backbone.vocabulary)], "cc")

    def first_token(favourite, masked):
        backbone.model.output_bias.data[favourite] += 100
        (reply,) = Engine(backbone, masked)([request])
        backbone.model.output_bias.data[favourite] -= 100
        return reply.tolist()[0][0]

    assert first_token(foreign, False) == foreign
    assert corpora.token_counts[2, first_token(foreign, True)] > 0 or first_token(foreign, True) in ids[2:]
    assert first_token(foreign, True) != foreign
    assert corpora.token_counts[2, [name, digit]].sum() == 0
    assert (first_token(name, True), first_token(digit, True)) == (name, digit)


def test_a_beam_wider_than_the_vocabulary_marks_its_spare_places(backbone):
    request = ask(backbone, ["aa"], "cc", num_beams=100, n_best=100, length_ratio=0, length_slack=1)
    (reply,) = Engine(backbone)([request])
    found = [
        tuple(ids) for ids, score in zip(reply.tolist()[:100], reply.scores, strict=False) if score.isfinite()
    ]
    assert 20 < len(set(found)) == len(found) < 100


def test_best_equals_topk():
    torch.manual_seed(0)
    log_probs, so_far = torch.randn(9, 4, 320), torch.randn(9, 4)
    totals, beams, columns = best(log_probs, so_far, 8)
    expected = (log_probs + so_far[..., None]).flatten(1).topk(8)
    assert totals.equal(expected.values)
    assert (beams * 320 + columns).equal(expected.indices)


def test_sampling_follows_the_tempered_distribution():
    torch.manual_seed(0)
    log_probs = torch.tensor([0, 0.1, 0.3, 0, 0.6, 0]).log().expand(40_000, -1)
    shares = draw(log_probs, torch.full((40_000,), 0.5)).flatten().bincount(minlength=6) / 40_000
    torch.testing.assert_close(shares, torch.tensor([0, 1, 9, 0, 36, 0]) / 46, atol=0.01, rtol=0)
    assert shares[[0, 3, 5]].sum() == 0


def test_loops(backbone):
    rows = [[5, 6, 7, 8], [5, 5, 5, 6], [9, 5, 5, 5, 5], [5, 6, 5, 6, 7], [5, 6, 5, 6, 5, 6], [5]]
    assert engine.loops(Sentences.of(rows, "aa", backbone.vocabulary)).tolist() == [
        False,
        False,
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    "options", [{"num_beams": 0}, {"num_beams": 999}, {"n_best": 2}, {"num_beams": 2, "sample": True}]
)
def test_impossible_searches_are_refused(options):
    with pytest.raises(UserError):
        Search(**options)


@pytest.mark.parametrize("beams", [1, 4])
def test_mbart_equals_stock_generate(mbart, beams):
    tokenizer, text = mbart.tokenizer, toy.lines("aa", 12, 5)
    source = Sentences.of(mbart.encode_text(text, "en"), "en", mbart.vocabulary)
    search = Search(num_beams=beams, n_best=beams, length_ratio=0, length_slack=40)
    (reply,) = Engine(mbart)([Request([source], "ro", search)])
    tokenizer.src_lang, romanian = "en_XX", tokenizer.convert_tokens_to_ids("ro_RO")
    prompt = [2, romanian] if "50" in type(tokenizer).__name__ else [romanian]
    expected = mbart.model.generate(
        **tokenizer(text, return_tensors="pt", padding=True),
        decoder_input_ids=torch.tensor([prompt] * 12),
        decoder_start_token_id=prompt[0],
        num_beams=beams,
        num_return_sequences=beams,
        min_new_tokens=1,
        max_new_tokens=41,
        logits_processor=[LengthLimits(torch.full((12,), 39 + len(prompt)), 2)],
    )
    assert reply.tolist() == up_to_eos(expected, len(prompt))
    assert len(set(reply.lengths.tolist())) > 1


def test_mbart_agreement_is_the_mean_of_probabilities(mbart):
    texts = {"en": toy.lines("aa", 3, 5), "fr": toy.lines("bb", 3, 5)}
    sources = [
        Sentences.of(mbart.encode_text(text, name), name, mbart.vocabulary) for name, text in texts.items()
    ]
    single, (reply,) = Engine(mbart)([Request(sources[:1], "ro")]), Engine(mbart)([Request(sources, "ro")])
    tokenizer = mbart.tokenizer
    prompt = [2] * ("50" in type(tokenizer).__name__) + [tokenizer.convert_tokens_to_ids("ro_RO")]
    for row, output in enumerate(reply.tolist()):
        chances = 0
        for name, text in texts.items():
            tokenizer.src_lang = f"{name}_XX"
            inputs = tokenizer(text[row], return_tensors="pt")
            logits = mbart.model(**inputs, decoder_input_ids=torch.tensor([prompt + output])).logits
            chances = chances + logits[0, len(prompt) - 1 : -1].softmax(-1)
        chances[0, 2] = 0
        assert chances.argmax(-1).tolist() == output
    assert reply.tolist() != single[0].tolist()


def test_bf16_gives_nearly_the_same_scores(backbone):
    request = ask(backbone, ["aa"], "cc", length_ratio=0, length_slack=1)
    full, half = (Engine(backbone, bf16=bf16)([request])[0].scores for bf16 in (False, True))
    assert 0 < (full - half).abs().median() < 0.1


@pytest.mark.parametrize("beams", [1, 3])
def test_workers_give_what_one_thread_does(backbone, beams):
    search, used = Search(num_beams=beams), set()
    requests = [
        Request([toy.sentences(backbone, name, 70) for name in names], "cc", search)
        for names in (["aa"], ["aa", "bb"])
    ]
    expected = Engine(backbone)(requests)
    backbone.model.decoder.register_forward_hook(
        lambda *_: used.add(
            (threading.current_thread().name[:8], torch.get_num_threads(), torch.is_grad_enabled())
        )
    )
    torch.set_num_threads(2)
    assert [reply.tolist() for reply in Engine(backbone)(requests)] == [reply.tolist() for reply in expected]
    assert (used, torch.get_num_threads()) == ({("hf_runmt", 1, False)}, 2)


def test_a_model_that_is_stored_in_bf16_decodes(backbone):
    request = ask(backbone, ["aa"], "cc", length_ratio=0, length_slack=1)
    (full,) = Engine(backbone)([request])
    backbone.model.bfloat16()
    assert 0 < (full.scores - Engine(backbone)([request])[0].scores).abs().median() < 0.2


def test_a_batch_lets_go_of_its_output_matrix_before_the_next_begins(backbone, monkeypatch):
    alive, counts, make = weakref.WeakSet(), [], static.FixedLinear

    def noted(*weights):
        counts.append(len(alive))
        alive.add(made := make(*weights))
        return made

    monkeypatch.setattr(static, "FixedLinear", noted)
    monkeypatch.setattr(engine, "CPU_BUDGET", (4, 1000))
    Engine(backbone)([ask(backbone, ["aa"], "bb", num_beams=1)])
    assert counts == [0, 0, 0]
