"""A plan: every setting of a run, with none left open."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hf_runmt.answerers import ANSWERERS
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.backbones.start import PretrainedSettings, Start
from hf_runmt.config.recipe import Method, Recipe
from hf_runmt.config.values import Given
from hf_runmt.data.settings import DataSettings
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.model.errors import UserError
from hf_runmt.training.arguments import Arguments
from hf_runmt.training.joint.stage import JointSettings, JointStage
from hf_runmt.training.stages import Context, Learner, Stage


@dataclass(frozen=True)
class Plan:
    """What a run carries out. `Recipe` explains the fields, and `model` describes the one that trains."""

    data: DataSettings
    method: Method | None
    round_tokens: int | None
    model: ModelSettings
    training: Arguments
    stages: list[Stage]
    evaluation: EvaluationSettings
    pretrained: PretrainedSettings
    time_budget: str | None

    @classmethod
    def of(cls, recipe: Recipe, shape: ModelSettings, joint: JointSettings) -> Self:
        """The plan of a recipe that has stages, with `shape` and `joint` for what it leaves open."""
        joint, shared = recipe.joint.over(joint), {k: v for k, v in vars(recipe).items() if k != "joint"}
        stages = [replace(s, settings=joint) if isinstance(s, JointStage) else s for s in recipe.stages]
        return replace(cls(**shared), stages=stages, model=recipe.model.over(shape))

    def as_recipe(self) -> Recipe:
        """A recipe that asks for exactly this plan."""
        shape, base = vars(self.model), self.pretrained.base
        model = {key: shape[key] for key in shape if not base or key in base.changeable}
        joint = vars(self.joint) if self.joint else {}
        return replace(Recipe(**vars(self)), model=Given(model), joint=Given(joint))

    @property
    def joint(self) -> JointSettings | None:
        return next((stage.settings for stage in self.stages if isinstance(stage, JointStage)), None)

    def context(self, folder: Path, data_folder: Path) -> Context:
        """What its stages need in order to train in `folder`."""
        learners: list[Learner] = []
        for direction in [*self.stages[-1].separate_directions] or (None,):
            # The second of two pretrained models needs the text in its own tokens.
            subfolder = "-".join(direction) if direction and learners and self.pretrained.init[1:] else ""
            start = Start(self.data, self.model, self.pretrained, direction)
            learners.append(Learner(start, data_folder / subfolder))
        return Context(self.stages, self.training, learners, folder)

    def checked(self) -> Self:
        """Itself, unless it would fail once training had begun."""
        data, context = self.data, self.context(Path(), Path())
        if (via := self.evaluation.via) and via not in data.languages:
            raise UserError(f"Cannot translate via {via}: there is no text in it.")
        if data.dictionary and not any(ANSWERERS[stage.answers].reads_dictionary for stage in self.stages):
            raise UserError("A dictionary guides the lexicon, and no stage here uses one. Leave it out.")
        for stage in self.stages:
            stage.check(context)
        for objective in (each for stage in self.stages for each in stage.objectives):
            if unknown := set(objective.languages) - set(data.languages):
                raise UserError(f"{objective.label}: there is no text in {min(unknown)}.")
            if not any(set(objective.reads) <= set(files) for files in data.training):
                raise UserError(f"{objective.label} needs parallel text in {'-'.join(objective.reads)}.")
        for learner in context.learners:
            learner.start.check()
        return self
