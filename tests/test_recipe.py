from pathlib import Path

import pytest
import toy

from hf_runmt import UserError
from hf_runmt.config.reading import RecipeSource
from hf_runmt.config.recipe import to_yaml
from hf_runmt.objectives import RAT, Denoising, HighOrderBackTranslation, Noise, Search
from hf_runmt.planning.planner import plan
from hf_runmt.planning.sizes import Hardware

RECIPE = """\
data:
  parallel: {EN: a.en, no: a.no}
  mono: [{ro: one.ro}, {ro: two.ro}]
model: {pre_norm: false}
training: {learning_rate: 1e-4, save_strategy: no, lr_scheduler_type: inverse_sqrt}
stages:
  - name: main
    steps: 10
    training: {learning_rate: 3e-4, update: sequential}
    objectives:
      - {name: denoising, language: no, weight: {0: 1, 100: 0.1}, noise: {drop: 0.2}}
      - {name: rat, source: en, reference: no, target: ro, search: {agreement: logits}}
      - {name: high_order_bt, language: en, via: [no, ro]}
"""


@pytest.fixture
def load(tmp_path):
    def call(text=RECIPE, encoding="utf-8", files=None, data_dir=None, **flags):
        (tmp_path / "recipe.yaml").write_text(text, encoding)
        recipe = RecipeSource.read(tmp_path / "recipe.yaml", files or {}, flags, data_dir).recipe()
        return plan(recipe, toy.survey(recipe.data, 1000), Hardware())

    return call


def test_yaml_becomes_objects_and_back(load, tmp_path):
    recipe = load()
    assert recipe.data.parallel == [{"en": tmp_path / "a.en", "no": tmp_path / "a.no"}]
    assert recipe.training["learning_rate"] == 1e-4
    assert recipe.stages[0].objectives == [
        Denoising("no", weight={0: 1, 100: 0.1}, noise=Noise(drop=0.2)),
        RAT("en", "no", "ro", search=Search(agreement="logits")),
        HighOrderBackTranslation("en", ("no", "ro")),
    ]
    assert load(to_yaml(recipe.as_recipe())) == load(RECIPE.replace("\n", "\r\n"), "utf-8-sig") == recipe


def test_the_command_line_overrides_the_recipe(load, tmp_path):
    recipe = load(
        files={"mono": [{"ro": Path("/x")}]},
        data_dir=Path("/data"),
        learning_rate="5e-4",
        max_steps="7",
        pre_norm="true",
    )
    args = recipe.stages[0].arguments(recipe.context(tmp_path, tmp_path), tmp_path)
    assert (args.learning_rate, args.max_steps, args.update, recipe.model.pre_norm) == (
        5e-4,
        7,
        "sequential",
        True,
    )
    assert (recipe.data.parallel[0]["en"], recipe.data.mono) == (Path("/data/a.en"), [{"ro": Path("/x")}])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("stages:", "stage:", "'stage'. Did you mean stages?"),
        ("mono:", "momo:", "Did you mean mono?"),
        ("pre_norm", "prenorm", "Did you mean pre_norm?"),
        ("update:", "updates:", "Did you mean update?"),
        ("sequential", "serial", "'serial'"),
        ("name: rat", "name: ratt", "Did you mean rat?"),
        ("drop:", "dropp:", "Did you mean drop?"),
        (", target: ro", "", "needs the key 'target'"),
        ("reference: no, target: ro", "reference: ro, target: no", "needs parallel text in en-ro"),
        ("[no, ro]", "[no, de]", "no text in de"),
        ("steps: 10", "steps: ten", "'ten'"),
        ("name: main", "name: ../main", "names a folder"),
        ("[{ro: one.ro}, {ro: two.ro}]", "{ro: one.ro, ro: two.ro}", "line 3: the key 'ro' is repeated"),
        ("  mono", "\tmono", "line 3"),
        ("model: {pre_norm: false}", "model: small", "model must hold keys"),
        ("model: {pre_norm: false}", "format_version: 99", "Upgrade"),
    ],
)
def test_mistakes_are_named(load, old, new, message):
    with pytest.raises(UserError) as error:
        load(RECIPE.replace(old, new))
    assert message in str(error.value)


def test_a_recipe_extends_another_section_by_section(load, tmp_path):
    (tmp_path / "base.yaml").write_text(RECIPE)
    recipe = load("extends: base.yaml\ntraining: {seed: 7}")
    assert (recipe.training["seed"], recipe.training["learning_rate"], len(recipe.stages)) == (7, 1e-4, 1)
    with pytest.raises(UserError, match="extends itself"):
        load("extends: recipe.yaml")
