"""The one owner of a run's folder. It deletes only the files that a run made."""

import contextlib
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock

from hf_runmt.answerers import ANSWERERS
from hf_runmt.data.batches import Direction
from hf_runmt.data.preparation import discard
from hf_runmt.files import listed, read_json, write_text
from hf_runmt.formats import DIRECTIONS, RECIPE, RUN, Format, Stored, write_directions
from hf_runmt.model.errors import UserError
from hf_runmt.training.stages import Models

logger = logging.getLogger(__name__)

LOCK = ".lock"


@contextlib.contextmanager
def claimed(folder: Path, marker: Format, kind: str) -> Iterator[None]:
    """Hold the lock of a folder that is empty, or that its `marker` file shows to be ours."""
    leftovers = {folder / LOCK, folder / f"{marker.name}.incomplete"}
    if folder.is_file() or (set(listed(folder)) - leftovers and not marker.read(folder)):
        raise UserError(f"{folder} already holds something that is not {kind}. Choose another --output_dir.")
    try:
        with filelock.FileLock(folder / LOCK, blocking=False):
            yield
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder}. Wait, or choose another --output_dir.") from None


def _teachers_files() -> list[str]:
    return [name for answerer in ANSWERERS.values() for name in answerer.stores]


@dataclass(frozen=True)
class RunFolder:
    """A run's `path`, and any folder in which it shares prepared data with other runs."""

    path: Path
    shared_data: Path | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. A new folder is removed again if the run is refused before it has data."""
        new = not self.path.exists()
        with claimed(self.path, RUN, "a run"):
            try:
                yield
            except UserError:
                if new and not (self.saved and self.data.exists()):
                    for name in (RECIPE.name, RUN.name, LOCK):
                        (self.path / name).unlink(missing_ok=True)
                    with contextlib.suppress(OSError):  # The user's own files keep it.
                        self.path.rmdir()
                raise

    @property
    def saved(self) -> Stored:
        return RUN.read(self.path)

    @property
    def data(self) -> Path:
        return self.shared_data / self.saved["data_name"] if self.shared_data else self.path / "data"

    @property
    def started(self) -> bool:
        return bool(listed(self.path / "stages")) or self.trained

    @property
    def trained(self) -> bool:
        return (self.path / "config.json").exists() or (self.path / DIRECTIONS).exists()

    def check_weights(self) -> None:
        """Refuse a finished run whose model is gone."""
        for entry in read_json(self.path / DIRECTIONS, [{"folder": ""}]) if self.trained else ():
            if not any((self.path / entry["folder"]).glob("*.safetensors")):
                marker = self.path / (DIRECTIONS if entry["folder"] else "config.json")
                raise UserError(
                    f"{self.path} has finished, but its weights are gone. To restore them from its stages, "
                    f"or else to train them again, delete {marker} and repeat the command."
                )

    def begin(self, record: Stored, recipe: str) -> None:
        """Write a plan, in place of any that has not begun to train, and drop what was made for that."""
        if self.saved.get("data_name") != record["data_name"] and not self.shared_data:
            for folder in [*self.data.glob("*-*/"), self.data]:
                discard(folder)
        for name in _teachers_files():
            (self.path / name).unlink(missing_ok=True)
        RUN.write(self.path, {"request": {}, "plan": {}})  # It claims the folder, with no plan yet.
        write_text(self.path / RECIPE.name, recipe)
        RUN.write(self.path, record)

    def trained_tokenizer(self, name: str) -> Path | None:
        """A folder with the tokenizer that the model called `name` has begun to train with."""
        places = f"{name}/tokenizer_config.json".lstrip("/"), f"stages/1-*{name}/[cm]*/tokenizer_config.json"
        return next((path.parent for place in places for path in self.path.glob(place)), None)

    def borrow_stage(self, number: int, other: Path) -> None:
        """Copy the finished stage `number`, from 1, of the run in `other`, with what its teachers stored."""
        for model in other.glob(f"stages/{number}-*/model"):
            stage, draft = self.path / "stages" / model.parent.name, self.path / "borrowed.incomplete"
            if not stage.exists():
                logger.info("The stage %s is that of %s.", stage.name, other.parent.name)
                for name in _teachers_files():
                    if (other / name).exists() and not (self.path / name).exists():
                        copy = shutil.copyfile(other / name, self.path / f"{name}.incomplete")
                        copy.replace(self.path / name)
                shutil.copytree(model.parent, draft, dirs_exist_ok=True)
                stage.parent.mkdir(exist_ok=True)
                draft.replace(stage)

    def install(self, models: Models, directions: Sequence[Direction]) -> None:
        """Copy in the trained models. The file that marks the run as finished comes last."""
        for name, model in models.items():
            (self.path / name).mkdir(exist_ok=True)
            for path in listed(model):
                if path.name != "config.json":
                    shutil.copyfile(path, self.path / name / path.name)
            write_text(self.path / name / "config.json", (model / "config.json").read_text("utf-8"))
        if directions:
            write_directions(self.path, directions)
