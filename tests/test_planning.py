import json
import random
import shlex
import shutil

import pytest
import toy

from hf_runmt import DataSettings
from hf_runmt.backbones.start import PretrainedSettings
from hf_runmt.cli import parse
from hf_runmt.config.recipe import Recipe
from hf_runmt.config.values import Given
from hf_runmt.objectives import MLM
from hf_runmt.planning.advice import describe_plan, pretrained_advice
from hf_runmt.planning.planner import plan
from hf_runmt.planning.schedules import share_steps
from hf_runmt.planning.sizes import Hardware
from hf_runmt.training.stages import Stage


def planned(parallel="", mono="", words=100_000, gpu=False, lines=None, model=(), **options):
    data = DataSettings(
        [dict.fromkeys(pair.split("-"), "file") for pair in parallel.split()],
        [{name: "file"} for name in mono.split()],
    )
    return plan(
        Recipe(data, model=Given(model), **options), toy.survey(data, words, lines), Hardware(gpu, gpu)
    )


def labels(recipe, *names):
    return {objective.label for objective in recipe.stages[-1].objectives if objective.name in names}


@pytest.mark.parametrize(
    ("parallel", "mono", "method", "stages"),
    [
        ("", "en ro", "unmt", "lexicon self-training"),
        ("en-fr", "ro", "runmt", "lexicon self-training"),
        ("en-fr fr-ro", "", "runmt", "supervised self-training"),
        ("en-fr de-ro", "", "runmt", "lexicon self-training"),
        ("fa-es", "fa es", "joint", "lexicon joint"),
        ("fa-es", "es", "joint", "lexicon joint"),
        ("fa-es en-es", "fa", "joint", "lexicon joint"),
        ("en-x1 en-x2 en-x3 en-x4 en-x5 en-x6", "", "runmt", "supervised self-training"),
        ("en-fr", "", "supervised", "supervised"),
        ("en-fr-ro", "", "supervised", "supervised"),
    ],
)
def test_the_method_follows_the_files(parallel, mono, method, stages):
    recipe = planned(parallel, mono)
    assert (recipe.method, [stage.name for stage in recipe.stages]) == (method, stages.split())


def test_every_reference_serves_every_language_that_it_can_and_rat_is_left_out():
    assert labels(planned("en-fr", "ro es"), "xbt", "rat") == {"xbt_en-fr-ro", "xbt_en-fr-es"}
    two_corpora = planned("en-fr fr-ro")
    assert labels(two_corpora, "rabt") == {"rabt_en-fr-ro", "rabt_fr-ro-en"}
    assert labels(two_corpora, "bt") == {"bt_en-ro", "bt_ro-en"}


def test_joint_em_takes_the_pair_with_plain_text_and_a_reference_corpus_joins_in():
    recipe = planned("en-es fa-es", "fa es")
    assert recipe.joint.pair == ("es", "fa")
    assert labels(recipe, "rabt", "xbt") >= {"rabt_en-es-fa", "xbt_en-es-fa"}
    assert labels(recipe, "supervised") == {"supervised_en-es", "supervised_es-en"}


def test_a_gpu_and_a_few_pairs_bring_a_command_for_nllb_with_its_licence():
    recipe = planned("fa-es", "fa")
    recipe.data.mono[0]["fa"] = "my text; rm x"
    advice = pretrained_advice(recipe, 10**5, Hardware(True))
    args = parse(shlex.split(advice.splitlines()[-1])[1:])
    assert (str(args.mono[0]["fa"]), args.settings["lora_rank"]) == ("my text; rm x", "16")
    assert "CC BY-NC 4.0" in advice
    assert pretrained_advice(recipe, 10**5, Hardware()) is None


def test_objectives_grow_in_step_with_many_languages():
    sizes = [
        len(planned("en-fr", " ".join(f"x{n}" for n in range(count))).stages[0].objectives)
        for count in (50, 100)
    ]
    assert sizes[1] < 2 * sizes[0]


def test_unmt_uses_no_pairs_even_when_there_are_some():
    recipe = planned("en-fr", "ro", method="unmt")
    assert {len(objective.reads) for stage in recipe.stages for objective in stage.objectives} == {1}


def test_size_and_start_follow_the_data_and_the_hardware():
    laptop, large, cluster = (
        planned("en-fr", "ro"),
        planned("en-fr", "ro", 10**9),
        planned("en-fr", "ro", 10**9, gpu=True),
    )
    assert [recipe.model.d_model for recipe in (laptop, large, cluster)] == [128, 256, 1024]
    assert [recipe.stages[0].name for recipe in (laptop, large, cluster)] == [
        "lexicon",
        "lexicon",
        "pretraining",
    ]
    assert cluster.stages[1].decoder_from_encoder
    assert cluster.training["bf16"]
    assert "bf16" not in laptop.training


@pytest.mark.parametrize(
    ("gpu", "budget", "width", "start"),
    [
        (False, "2h", 128, "lexicon"),
        (False, "3d", 256, "lexicon"),
        (True, "10m", 256, "lexicon"),
        (True, "2h", 512, "pretraining"),
        (True, "3d", 1024, "pretraining"),
    ],
)
def test_much_text_gets_no_larger_a_model_than_there_is_time_to_train(gpu, budget, width, start):
    recipe = planned("en-fr", "ro", 10**9, gpu, time_budget=budget)
    assert (recipe.model.d_model, recipe.stages[0].name) == (width, start)


def test_time_does_not_make_a_model_too_large_for_its_text():
    assert planned("en-fr", "ro", time_budget="9d").model.d_model == 128


def test_a_time_budget_leaves_the_vocabulary_of_a_recipe_with_its_own_stages():
    sizes = [
        planned("en-fr", "ro", 10**9, True, stages=[Stage("s", 9, [MLM("en")])], **each).data.vocab_size
        for each in ({}, {"time_budget": "10m"})
    ]
    assert sizes[0] == sizes[1] > 32_768


def test_the_users_settings_stand():
    recipe = planned("en-fr", "ro", model={"d_model": 64}, training={"learning_rate": 0.5, "max_steps": 11})
    assert (recipe.model.d_model, recipe.model.ffn_dim, recipe.training["learning_rate"]) == (
        64,
        256,
        0.5,
    )
    assert sum(stage.steps for stage in recipe.stages) == 11


def test_only_text_that_the_lexicon_does_not_translate_is_denoised():
    assert not labels(planned("en-fr", "ro"), "denoising")
    assert labels(planned("en-fr", "a1 a2 a3 a4 a5"), "denoising") == {"denoising_fr"}
    assert len(labels(planned("en-fr", "ro", 10**9, gpu=True), "denoising")) == 3


def test_muon_is_for_narrow_models_and_gives_way_to_the_users_optimiser():
    assert planned("en-fr", "ro").training["muon"]
    assert not planned("en-fr", "ro", training={"muon": False}).training["muon"]
    assert "muon" not in planned("en-fr", "ro", training={"optim": "sgd"}).training
    assert "muon" not in planned("en-fr", "ro", model={"d_model": 512}).training
    assert "muon" not in planned("en-fr", "ro", training={"max_steps": 200}).training


def test_what_was_tuned_with_muon_goes_with_it_and_the_rate_holds_for_half_a_stage(tmp_path):
    tuned, usual = {"shared_spelling", "mixed_lengths", "lr_scheduler_type"}, planned("en-fr")
    assert tuned <= usual.training.keys()
    assert not tuned & planned("en-fr", training={"muon": False}).training.keys()
    (stage,) = usual.stages
    arguments = stage.arguments(usual.context(tmp_path, tmp_path), tmp_path)
    assert arguments.lr_scheduler_kwargs["num_decay_steps"] == pytest.approx(stage.steps / 2, abs=1)


def test_the_softmax_is_drawn_by_frequency_for_pairs_on_a_cpu_unless_the_user_chooses():
    assert planned("en-fr").training["softmax_tokens"]
    for other in (planned("en-fr", gpu=True), planned("en-fr", model={"sampled_softmax": 1})):
        assert "softmax_tokens" not in other.training


def test_dropout_comes_with_many_passes_over_the_text():
    options = [{}, {"time_budget": "2m"}, {"time_budget": "1h"}, {"training": {"max_steps": 9000}}]
    assert [planned("en-fr", "ro", **each).model.dropout for each in options] == [0, 0, 0.15, 0.15]
    assert planned("en-fr", "ro", time_budget="2m", training={"max_steps": 9000}).model.dropout == 0


def test_steps_are_shared_exactly():
    def shared(sizes, steps):
        return [
            stage.steps for stage in share_steps([Stage("s", size, [MLM("en")]) for size in sizes], steps)
        ]

    assert shared([100, 300, 100], 50) == [10, 30, 10]
    rng = random.Random(0)
    for _ in range(200):
        sizes = [rng.choice([1, 10, 1000]) for _ in range(rng.randint(1, 4))]
        steps = rng.randint(len(sizes), 12)
        assert sum(shared(sizes, steps)) == steps


@pytest.mark.parametrize("gpu", [False, True])
def test_the_rate_batch_and_steps_follow_the_width_that_trains(gpu):
    plans = [planned("en-fr", "ro", 10**6, gpu, model={"d_model": width}) for width in (256, 384, 512)]
    usual = planned("en-fr", "ro", 10**6, gpu)
    rates = [each.training["learning_rate"] for each in plans]
    assert rates[0] > rates[1] > rates[2] == 7e-4
    tokens = [sum(o.batch_tokens for o in each.stages[0].objectives) for each in (usual, plans[2])]
    assert tokens[1] > 2 * tokens[0]
    assert plans[2].stages[0].steps < usual.stages[0].steps / 2
    assert plans[2].model.num_attention_heads == 8


def test_a_time_budget_is_planned_for_the_pretrained_model_that_trains(stand_in, tmp_path):
    def steps(**shape):
        folder = shutil.copytree(stand_in("nllb"), tmp_path / str(len(shape)))
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | shape))
        found = planned("en-fr", time_budget="1h", pretrained=PretrainedSettings((str(folder),)))
        return found.model.d_model, found.stages[0].steps

    (_, tiny), (width, large) = steps(), steps(d_model=1024, encoder_layers=12, decoder_layers=12)
    assert (width, large < tiny / 20) == (1024, True)


def test_a_recipe_with_its_own_stages_and_no_rate_gets_the_planned_one():
    def training(**options):
        return planned("en-fr", stages=[Stage("s", 9, [MLM("en")])], **options).training

    assert training() == {"learning_rate": 1.5e-3, "warmup_steps": 0.1}
    assert training(model={"d_model": 128})["learning_rate"] == 7e-3
    assert training(training={"learning_rate": 0.1}) == {"learning_rate": 0.1}


def test_a_few_pairs_train_beside_all_that_plain_text_alone_would():
    few, none = planned("en-fr", "en fr", lines=120), planned("", "en fr")
    assert labels(few, "supervised") == {"supervised_en-fr", "supervised_fr-en"}
    assert labels(few, "bt") == labels(none, "bt") == {"bt_en-fr", "bt_fr-en"}
    assert planned("en-fr", "en fr", lines=120, method="joint").joint.pair == ("en", "fr")


def test_few_pairs_are_recombined_only_by_a_run_that_would_learn_them_by_heart():
    short, long, longer = (planned("fa-es", time_budget=time) for time in ("3m", "20m", "1h"))
    assert [each.training["recombine"] for each in (short, long, longer)] == [False, True, True]
    assert 0 == short.model.dropout < long.model.dropout < longer.model.dropout <= 0.2
    assert short.training["guide_attention"] and short.model.beam_repetition_penalty > 1
    assert planned("fa-es", time_budget="20m", training={"recombine": False}).model.dropout == 0.2
    for other in (planned("fa-es", words=5_000_000), planned("en-fr", "ro")):
        assert not {"recombine", "guide_attention"} & other.training.keys()
        assert (other.model.length_penalty, other.model.rotary_positions) == (1, True)


def test_several_small_corpora_get_the_rules_for_few_pairs_and_most_of_the_run():
    several, large = (planned("es-cni es-shp", words=words) for words in (100_000, 5_000_000))
    first, second = several.stages
    assert several.training["guide_attention"] and "guide_attention" not in large.training
    assert {objective.name for objective in first.objectives} == {"supervised"}
    assert first.steps == pytest.approx(4 * second.steps, abs=4)
    assert labels(several, "xbt") == {"xbt_es-cni-shp", "xbt_es-shp-cni"}


def test_joint_em_leaves_a_short_budget_to_the_pairs_and_given_settings_stand():
    short, long = (planned("fa-es", "fa", 40_000, time_budget=time) for time in ("10m", "2h"))
    assert [(each.joint.iterations, each.joint.real_share) for each in (short, long)] == [(1, 0.5), (3, 0.25)]
    assert short.stages[0].steps == pytest.approx(short.stages[1].steps, abs=1)
    given = planned("fa-es", "fa", time_budget="10m", joint=Given(k=3, iterations=2)).joint
    assert (given.k, given.beam, given.iterations) == (3, 3, 2)


def test_with_no_time_to_learn_the_pairs_joint_em_runs_only_if_it_is_asked_for():
    unasked, asked = (planned("fa-es", "fa", time_budget="3m", method=method) for method in (None, "joint"))
    assert (unasked.method, asked.method) == ("supervised", "joint")
    assert unasked.data.mono
    assert ["--method joint" in describe_plan(each) for each in (unasked, asked)] == [True, False]


@pytest.mark.parametrize("model", [{"pre_norm": False}, {"d_model": 6}])
def test_a_shape_that_cannot_take_rotary_positions_is_planned_without(model):
    assert not planned("fa-es", model=model).model.rotary_positions
