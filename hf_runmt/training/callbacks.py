"""What the trainer does between steps."""

import logging
import sys
import time
from typing import Any

import torch
from accelerate.utils import gather_object
from tqdm.auto import tqdm
from transformers import TrainerCallback

from hf_runmt.model.errors import UserError
from hf_runmt.training.budget import Pacer
from hf_runmt.training.rounds import Timetable

logger = logging.getLogger(__name__)


class WholeRounds(TrainerCallback):
    """Holds back saving and evaluation until the next decode is due, so that a resumed run loses none."""

    def __init__(self, timetable: Timetable) -> None:
        self._timetable = timetable
        self._save = self._evaluate = False

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._save |= control.should_save
        self._evaluate |= control.should_evaluate
        ends = control.should_training_stop or self._timetable.begins_pool(state.global_step)
        control.should_save, control.should_evaluate = self._save and ends, self._evaluate and ends
        if ends:
            self._save = self._evaluate = False


class FiniteGradients(TrainerCallback):
    """Skips an update whose gradient is not finite, and stops if that goes on.

    Processes have averaged their gradients by now, so they all decide alike.
    """

    PATIENCE, FP16_PATIENCE = 5, 25  # steps, by rule of thumb. fp16 finds its loss scale by overflowing.

    def __init__(self) -> None:
        self.culprit, self._skipped = "", 0

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        if torch.nn.utils.get_total_norm(gradients).isfinite():
            self.culprit, self._skipped = "", 0
            return
        self._skipped += 1
        culprit = next(filter(None, gather_object([self.culprit])), "The gradient is not finite")
        if self._skipped >= min(self.FP16_PATIENCE if args.fp16 else self.PATIENCE, state.max_steps):
            raise UserError(
                f"{culprit} at step {state.global_step + 1}, after {self._skipped - 1} such steps in a row. "
                "Start a new run with a lower --learning_rate, or with bf16 in place of fp16."
            )
        if not args.fp16:  # whose scaler skips the update itself
            logger.warning("%s at step %d, so that update is skipped.", culprit, state.global_step + 1)
            model.zero_grad()


class Progress(TrainerCallback):
    """Steps, loss and time remaining on standard error: a bar in a terminal, and lines in a log file."""

    def __init__(self, title: str, pacer: Pacer | None = None) -> None:
        self._title, self._pacer = title, pacer

    def _reached(self, state: Any) -> int:
        return self._pacer.reached if self._pacer else state.global_step

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began, self._first_step = time.monotonic(), self._reached(state)
        hidden = args.disable_tqdm or not state.is_world_process_zero or not sys.stderr.isatty()
        style = {"desc": self._title, "unit": "step", "smoothing": 0.02}  # The pace is of about 50 steps.
        self._bar = tqdm(total=state.max_steps, initial=self._first_step, disable=hidden, **style)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update(self._reached(state) - self._bar.n)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        reached, total = self._reached(state), state.max_steps
        progress = f", {reached / total:.0%} of its time" if reached > state.global_step else f"/{total}"
        where = f"{self._title}: step {state.global_step}{progress}"
        if "eval_score" in logs:
            tqdm.write(f"{where}, validation score {logs['eval_score']:.1f}", sys.stderr)
        elif "loss" in logs and self._bar.disable:
            pace = (time.monotonic() - self._began) / max(1, reached - self._first_step)
            remaining = tqdm.format_interval(pace * (total - reached))
            tqdm.write(f"{where}, loss {logs['loss']:.2f}, {remaining} left", sys.stderr)
        elif "loss" in logs:
            self._bar.set_postfix_str(f"loss {logs['loss']:.2f}")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
