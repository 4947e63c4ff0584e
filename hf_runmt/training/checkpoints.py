"""Checkpoints that appear whole, and a stop that saves one first."""

import contextlib
import logging
import shutil
import signal
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers import Seq2SeqTrainer, TrainerCallback

from hf_runmt.backbones.loading import follow_umask
from hf_runmt.files import commit, listed, read_json
from hf_runmt.model.errors import Stopped, UserError

logger = logging.getLogger(__name__)

DRAFTS = ".saving"

# Transformers 5.17 resumes several CPU processes onto the device "cpu:0", which `torch.load` does not know.
torch.serialization.register_package(
    99, lambda _: None, lambda storage, device: storage if device.startswith("cpu:") else None
)


def checkpoints(folder: Path) -> list[Path]:
    """The checkpoints in a trainer's output folder, oldest first."""
    found = (path for path in folder.glob("checkpoint-*") if path.name.partition("-")[2].isdigit())
    return sorted(found, key=lambda path: int(path.name.partition("-")[2]))


def newest_whole(folder: Path) -> str | None:
    """The checkpoint to resume from. Later ones that a bad copy or disk has cut short are deleted."""
    for checkpoint in reversed(checkpoints(folder)):
        paths = [*listed(checkpoint), *(checkpoint / name for name in ("optimizer.pt", "trainer_state.json"))]
        if all(map(_is_whole, paths)) and any(path.suffix == ".safetensors" for path in paths):
            return str(checkpoint)
        logger.warning("%s is damaged, so training resumes from the point before it.", checkpoint)
        discard(checkpoint)
    return None


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".safetensors":
            safe_open(path, "pt")
        elif path.suffix == ".json":
            return read_json(path) is not None
    except (SafetensorError, ValueError):
        return False
    return path.suffix not in (".pt", ".pth") or zipfile.is_zipfile(path)


def discard(checkpoint: Path) -> None:
    """Delete a checkpoint. It is renamed first, so that a kill cannot leave part of it under its name."""
    drafts = checkpoint.parent / DRAFTS
    shutil.rmtree(drafts, ignore_errors=True)
    checkpoint.replace(drafts)
    shutil.rmtree(drafts)


def discard_all(folder: Path) -> None:
    shutil.rmtree(folder / DRAFTS, ignore_errors=True)  # what a kill left of the last one
    for checkpoint in checkpoints(folder):
        discard(checkpoint)


class CheckpointingTrainer(Seq2SeqTrainer):
    """A trainer that writes each checkpoint aside and then renames it. The parent writes in place."""

    _drafting = False

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """On SIGTERM or Ctrl-C, ends the round, saves and raises `Stopped`. A second Ctrl-C stops at once."""
        with self.stopper.listening():
            return super().train(*args, **kwargs)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        super()._save(output_dir, state_dict)
        follow_umask(Path(output_dir or self.args.output_dir))

    def _get_output_dir(self, trial: Any) -> str:
        folder = super()._get_output_dir(trial)
        return str(Path(folder, DRAFTS)) if self._drafting else folder

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        folder, state = Path(self._get_output_dir(trial)), self.state
        name, best = f"checkpoint-{state.global_step}", folder / f"checkpoint-{state.best_global_step}"
        if self.args.should_save:
            shutil.rmtree(folder / DRAFTS, ignore_errors=True)
        self.accelerator.wait_for_everyone()
        # The parent would record the draft as the best, so it is told of none and the record is put right.
        best_step, state.best_global_step, self._drafting = state.best_global_step, None, True
        try:
            super()._save_checkpoint(model, trial)
            state.best_global_step = best_step
            if best.name == name or best.exists():
                state.best_model_checkpoint = str(best)
            self.accelerator.wait_for_everyone()
            if self.args.should_save:
                state.save_to_json(str(folder / DRAFTS / name / "trainer_state.json"))
                self._replace_checkpoints(folder, name)
        except (OSError, SafetensorError, RuntimeError) as error:
            shutil.rmtree(folder / DRAFTS, ignore_errors=True)
            raise UserError(
                f"Cannot save {folder / name}: {str(error).splitlines()[0]}. Earlier ones are unharmed. "
                "If the disk is full, free some space and resume."
            ) from error
        finally:
            self._drafting = False
        self.accelerator.wait_for_everyone()

    def _replace_checkpoints(self, folder: Path, name: str) -> None:
        if (folder / name).exists():  # left by an earlier training in this folder
            (folder / name).replace(folder / DRAFTS / "replaced")
        commit(folder / DRAFTS / name, folder / name)
        shutil.rmtree(folder / DRAFTS)
        kept = {folder / name, Path(self.state.best_model_checkpoint or folder / name)}
        others = [path for path in checkpoints(folder) if path not in kept]
        if limit := self.args.save_total_limit:
            for path in others[: max(0, len(others) + len(kept) - limit)]:
                discard(path)


class Stopper(TrainerCallback):
    """Saves and stops on a signal. All processes stop at the same step, whichever was signalled."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator, self._signal, self._agreed = accelerator, 0, 0

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if main else []
        self._signal = self._agreed = 0
        before = {number: signal.signal(number, self._hear) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if self._signal and self._accelerator.num_processes == 1:  # It came after the last step.
            raise Stopped(self._signal)

    def _hear(self, number: int, _: Any) -> None:
        # A launcher passes on the Ctrl-C that its processes have already had from the terminal.
        if self._signal == number == signal.SIGINT and self._accelerator.num_processes == 1:
            raise KeyboardInterrupt
        self._signal = number

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._agreed = self._signal
        if args.world_size > 1:
            heard = self._accelerator.gather(torch.tensor([self._signal], device=args.device))
            self._agreed = int(heard.max())
        control.should_save |= bool(self._agreed)

    def on_save(self, *_: Any, **__: Any) -> None:
        if self._agreed:
            raise Stopped(self._agreed)
