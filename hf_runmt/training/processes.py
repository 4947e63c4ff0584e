"""Keeps the processes of one run in step."""

import atexit
import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from hf_runmt.model.errors import Stopped, UserError
from hf_runmt.training.arguments import refuse_unsupported_launch


@contextlib.contextmanager
def process_group(use_cpu: bool) -> Iterator[bool]:
    """Join the launcher's processes, and wait for them all at the end. The main one gets `True`."""
    refuse_unsupported_launch()
    state = PartialState(cpu=use_cpu or not torch.cuda.is_available())
    if state.num_processes > 1:
        atexit.register(_leave)
    try:
        yield state.is_main_process
    except Stopped:  # After any other error, the others may never come.
        state.wait_for_everyone()
        raise
    state.wait_for_everyone()


def _leave() -> None:
    """Stop the group's threads. If they still run as Python shuts down, they abort the process."""
    gc.collect()  # A trainer that lingers holds the group.
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def on_main[Result](work: Callable[..., Result], *arguments: Any) -> Result:
    """Do `work` in the main process. The others wait, and get its result or fail with it."""
    outcome: Any = UserError("The main process failed.")
    try:
        if PartialState().is_main_process:
            outcome = work(*arguments)
    finally:
        outcome = broadcast_object_list([outcome])[0]
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


@contextlib.contextmanager
def only_on_main(manager: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    """Enter `manager` in the main process alone. If that fails, the others fail with it."""
    with contextlib.ExitStack() as stack:
        on_main(stack.enter_context, manager)
        yield
