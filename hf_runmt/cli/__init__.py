"""The command line: `parsing` reads it, and a module for each command carries it out."""

import atexit
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

from hf_runmt.cli.allocator import keep_freed_memory
from hf_runmt.cli.parsing import parse
from hf_runmt.model.errors import Stopped, UserError


def _load(module: str) -> Any:
    """Import a module with the collector off: it would scan a million lasting objects again and again."""
    if module not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(module)
        finally:
            gc.freeze()
            gc.enable()
        if "triton" in sys.modules:  # Left frozen, it prints pages about leaks as Python exits.
            atexit.register(gc.unfreeze)
    return sys.modules[module]


def main(argv: Sequence[str] | None = None) -> int:
    logger, handler = logging.getLogger("hf_runmt"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        keep_freed_memory()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        module = "train" if args.command in ("quickstart", "prepare") else args.command
        command = _load(f"hf_runmt.cli.{module}")
        if transformers := sys.modules.get("transformers"):  # Some commands do without it.
            transformers.logging.disable_progress_bar()
        command.run(args)
    except BrokenPipeError:  # The reader, such as head, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(f"hf-runmt: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        print("\nhf-runmt: saved and stopped. The same command resumes.", file=sys.stderr)
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        print("\nhf-runmt: interrupted.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
    return 0
