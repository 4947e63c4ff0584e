"""Fits training into a given time."""

import math
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainerCallback

from hf_runmt.formats import CLOCK
from hf_runmt.model.errors import UserError

_NUMBER = r"\s*(\d+(?:\.\d+)?)\s*"
_UNITS = {"d(?:ays?)?": 86_400, "h(?:ours?|rs?)?": 3600, "m(?:in(?:ute)?s?)?": 60, "s(?:ec(?:ond)?s?)?": 1}
_DURATION = re.compile("".join(f"(?:{_NUMBER}{unit})?" for unit in _UNITS), re.IGNORECASE)


def seconds_in(duration: str) -> float:
    match = _DURATION.fullmatch(duration.strip())
    parts = zip(match.groups(0), _UNITS.values(), strict=True) if match else ()
    if not (seconds := sum(float(count) * size for count, size in parts)):
        raise UserError(f"time_budget needs a unit, as in 2h, 45m, 1h30m or 3d, not {duration!r}.")
    return seconds


class Clock:
    """Counts the seconds of all a run's attempts, less the work that a kill lost. It saves in `folder`."""

    def __init__(self, folder: Path, began: float) -> None:
        saved = CLOCK.read(folder) or {"spent": 0, "parts": {}}
        self._folder, self._zero, self.parts = folder, began - saved["spent"], saved["parts"]

    def now(self) -> float:
        return time.monotonic() - self._zero

    def save(self) -> None:
        if PartialState().is_main_process:
            CLOCK.write(self._folder, {"spent": self.now(), "parts": self.parts})


@dataclass(frozen=True)
class Budget:
    """A span of a run's clock. Without a clock, it has no end."""

    clock: Clock | None = None
    start: float = 0
    end: float = math.inf
    name: str = ""

    def part(self, name: str, share: float) -> "Budget":
        """The `share` of what is left when this part is first asked for."""
        if self.clock is None:
            return self
        name, now = f"{self.name}/{name}", self.clock.now()
        start, end = self.clock.parts.setdefault(name, (now, now + share * (self.end - now)))
        return Budget(self.clock, start, end, name)

    def callbacks(self) -> list[TrainerCallback]:
        return [Pacer(self.clock, self.start, self.end)] if self.clock else []


class Pacer(TrainerCallback):
    """Where steps fall behind the clock, the learning rate, validation and the end follow the clock.

    Attributes:
        reached: How far training has come, in the steps of its plan.
    """

    def __init__(self, clock: Clock, start: float, end: float) -> None:
        self._clock, self._start, self._seconds = clock, start, max(end - start, 1e-9)
        self.reached = 0

    def _advance(self, args: Any, state: Any, scheduler: Any) -> None:
        due = min(1, (self._clock.now() - self._start) / self._seconds) * state.max_steps
        reached = torch.tensor(max(state.global_step, int(due)), device=args.device)
        if args.world_size > 1:
            torch.distributed.broadcast(reached, 0)
        self.reached = int(reached)
        if isinstance(scheduler, LambdaLR) and self.reached > scheduler.last_epoch:
            scheduler.last_epoch = self.reached - 1
            scheduler.step()

    def on_train_begin(self, args: Any, state: Any, control: Any, lr_scheduler: Any, **_: Any) -> None:
        if state.global_step:
            self._advance(args, state, lr_scheduler)

    def on_step_end(self, args: Any, state: Any, control: Any, lr_scheduler: Any, **_: Any) -> None:
        before = self.reached
        self._advance(args, state, lr_scheduler)
        control.should_training_stop |= self.reached >= state.max_steps

        def passed(interval: int) -> bool:
            return control.should_training_stop or self.reached // interval > before // interval

        if args.eval_strategy == "steps":
            control.should_evaluate = passed(state.eval_steps)
        if args.save_strategy == "steps":
            control.should_save = passed(state.save_steps)

    def on_save(self, *_: Any, **__: Any) -> None:
        self._clock.save()

    on_train_end = on_save
