import json
from dataclasses import replace

import pytest
import toy
from toy import assert_refused

from hf_runmt import Lexicon, RunmtTrainer
from hf_runmt.compare.ladder import load_ladder
from hf_runmt.config.reading import RecipeSource
from hf_runmt.planning import sizes

RECIPE = """\
data:
  parallel: {aa: train.aa, bb: train.bb}
  mono: {cc: mono.cc}
  test: {aa: test.aa, bb: test.bb, cc: test.cc}
model: {d_model: 16, encoder_layers: 1, decoder_layers: 1, num_beams: 1}
training: {max_steps: 4, save_steps: 2, eval_strategy: no}
evaluation: {metrics: [bleu]}
compare:
  systems: %s
"""


@pytest.fixture
def ladder(tmp_path):
    toy.write_data(tmp_path, 200)
    return lambda systems: toy.write(tmp_path / "ladder.yaml", [RECIPE % systems])


@pytest.fixture
def trained(monkeypatch):
    """Each stage that is trained, as `system/seed/stage`. Those named in `trained.failing` raise."""

    class Stages(list):
        failing = ()

    stages, train = Stages(), RunmtTrainer.train

    def watched(self, **options):
        system, seed, _, stage = self.args.output_dir.split("/")[-4:]
        if system in stages.failing:
            raise RuntimeError("out of memory")
        stages.append(f"{system}/{seed[5:]}/{stage[0]}")
        return train(self, **options)

    monkeypatch.setattr(RunmtTrainer, "train", watched)
    return stages


def test_the_papers_systems_have_their_objectives_and_one_budget(ladder):
    rungs = {
        rung.system.name: rung.plan for rung in load_ladder(RecipeSource.read(ladder("[]"), {}, {})).rungs
    }

    def last(name):
        return {objective.label for objective in rungs[name].stages[-1].objectives}

    assert last("unmt") == {"bt_aa-cc", "bt_cc-aa"}
    assert last("munmt") - last("unmt") == {"bt_bb-cc", "bt_cc-bb"}
    assert last("munmt+rnmt") - last("munmt") == {"supervised_aa-bb", "supervised_bb-aa"}
    assert last("munmt+rnmt") - last("pivot") == {"bt_aa-cc", "bt_cc-aa"}
    for base in ("munmt", "munmt+rnmt"):
        for added, names in {"rat": "rat", "rabt": "rabt", "xbt": "xbt", "all": "rat rabt xbt"}.items():
            assert last(f"{base}+{added}") - last(base) == {f"{name}_aa-bb-cc" for name in names.split()}
            assert rungs[f"{base}+{added}"].stages[0] == rungs[base].stages[0]
    for recipe in rungs.values():
        budget = [
            (stage.steps, sum(o.batch_tokens * o.sides for o in stage.objectives)) for stage in recipe.stages
        ]
        assert budget == [(2, pytest.approx(1650, abs=15))] * 2


def test_the_lexicon_alone_has_the_reference_language_even_if_it_is_not_tested(
    cli, ladder, tmp_path, monkeypatch
):
    asked, induce = [], Lexicon.induce
    monkeypatch.setattr(Lexicon, "induce", lambda data, pairs: asked.append(pairs) or induce(data, pairs))
    recipe = ladder("[lexicon]")
    recipe.write_text(recipe.read_text().replace("bb: test.bb, ", ""))
    assert cli("compare", recipe, "--output_dir", tmp_path / "out")[0] == 0
    assert asked == [[("aa", "bb"), ("aa", "cc"), ("bb", "cc")]]


def test_stages_are_shared_a_failure_loses_nothing_and_the_ladder_resumes(cli, ladder, trained, tmp_path):
    command = [
        "compare",
        ladder("[munmt, munmt+rat, munmt+xbt, copy, {name: twin, like: munmt}]"),
        "--seeds",
        1,
        2,
    ]
    command += ["--output_dir", tmp_path / "out"]
    trained.failing = ["munmt+rat"]
    status, out, err = cli(*command)
    assert status == 1
    assert "munmt+rat failed" in err.splitlines()[-1]
    assert "±" in next(line for line in out.splitlines() if line.startswith("munmt+xbt"))
    assert trained == [
        f"{name}/{seed}/{stage}"
        for seed in "12"
        for name, stage in [("munmt", 1), ("munmt", 2), ("munmt+xbt", 2)]
    ]
    trained.clear()
    trained.failing = []
    status, out, _ = cli(*command, "--json")
    assert (status, trained) == (0, ["munmt+rat/1/2", "munmt+rat/2/2"])
    systems = {system["name"]: system for system in json.loads(out)["systems"]}
    assert {tuple(result["p_values"].values()) for result in systems["twin"]["results"]} == {(1, 1)}
    copied = json.loads((tmp_path / "out/copy/seed-1/translations.json").read_text())
    assert copied["outputs"][0]["hypotheses"] == copied["sets"]["test"]["aa"]
    assert "| munmt+xbt | munmt |" in (tmp_path / "out/comparison.md").read_text()
    assert "munmt+xbt" in (tmp_path / "out/report.html").read_text()

    alone = ["compare", ladder("[munmt+xbt]"), "--seeds", 2, "--output_dir", tmp_path / "alone"]
    assert cli(*alone)[0] == 0
    shared, whole = (
        (tmp_path / name / "munmt+xbt/seed-2/model.safetensors").read_bytes() for name in ("out", "alone")
    )
    assert shared == whole


def test_a_comparison_keeps_its_plans_and_refuses_other_settings(cli, ladder, trained, tmp_path, monkeypatch):
    def compare(systems, *flags):
        return cli("compare", ladder(systems), "--output_dir", tmp_path / "out", *flags)

    assert compare("[munmt]", "--weight_decay", 0.2)[0] == 0
    weights = tmp_path / "out/munmt/seed-42/model.safetensors"
    before = weights.read_bytes(), (tmp_path / "out/comparison.json").read_text()
    for flags in ([], ["--weight_decay", 0.1], ["--weight_decay", 0.2, "--max_steps", 9]):
        status, _, err = compare("[munmt]", *flags)
        assert (status, weights.read_bytes(), (tmp_path / "out/comparison.json").read_text()) == (1, *before)
        assert "holds a run with different" in err

    with monkeypatch.context() as other_hardware:
        other_hardware.setattr(
            sizes, "CPU_SIZES", tuple(replace(s, round_tokens=900) for s in sizes.CPU_SIZES)
        )
        status, _, err = compare("[munmt, munmt+xbt]", "--weight_decay", 0.2)
        assert (status, "different stages settings" in err) == (1, True)

    trained.clear()
    monkeypatch.setattr("hf_runmt.planning.planner.POOLED_ROUNDS", 2)  # as a later release might
    monkeypatch.setattr("hf_runmt.planning.sizes.dropout_for", lambda *_: 0.45)
    assert compare("[munmt, munmt+xbt]", "--weight_decay", 0.2)[0] == 0
    assert weights.read_bytes() == before[0]
    assert {each.split("/")[0] for each in trained} == {"munmt+xbt"}
    old, new = (
        json.loads((tmp_path / "out" / name / "seed-42/config.json").read_text())
        for name in ("munmt", "munmt+xbt")
    )
    assert old["dropout"] == new["dropout"] != 0.45


def test_a_real_gain_is_marked(cli, ladder, tmp_path):
    toy.write_data(tmp_path, 2000)
    out = cli("compare", ladder("[copy, lexicon]"), "--output_dir", tmp_path / "out")[1]
    assert next(line for line in out.splitlines() if line.startswith("lexicon")).count("*†") == 6


@pytest.mark.parametrize(
    ("systems", "phrases"),
    [
        ("[munmt, munmt+rabbt]", ["'munmt+rabbt'", "Did you mean munmt+rabt?"]),
        ("[munmt, MUNMT]", ["'MUNMT'"]),
        ("[munmt, munmt]", ["listed twice"]),
        ("[munmt, {name: x, against: munt}]", ["'munt'"]),
        ("[munmt, {name: x, without: [denoisin]}]", ["The system x", "Did you mean denoising?"]),
        ("[munmt, {name: x, withot: [bt]}]", ["Did you mean without?"]),
        ("[munmt, {name: ../x}]", ["names a folder"]),
        ("[munmt, {name: x, languages: [de]}]", ["The system x", "'de'"]),
        ("[munmt, {name: x, recipe: {model: {d_modl: 8}}}]", ["The system x", "Did you mean d_model?"]),
        ("[munmt, {name: x, recipe: {data: {mono: {cc: absent}}}}]", ["The system x", "absent"]),
    ],
)
def test_a_bad_ladder_is_refused_before_any_of_it_trains(cli, ladder, tmp_path, systems, phrases):
    assert_refused(cli("compare", ladder(systems), "--output_dir", tmp_path / "out"), *phrases)
    assert not (tmp_path / "out").exists()


def test_another_folder_is_not_written_into(cli, ladder, tmp_path):
    assert_refused(cli("compare", ladder("[copy]"), "--output_dir", tmp_path), "not a comparison")
