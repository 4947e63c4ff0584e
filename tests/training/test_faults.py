"""Kills, signals, full disks, bad gradients and full memory."""

import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import toy
from toy import assert_refused
from transformers import Trainer, TrainerCallback

from hf_runmt import RunmtTrainer, RunmtTrainingArguments, Translator, UserError
from hf_runmt.objectives import Supervised

KILLS = int(os.environ.get("KILLS", 4))  # The long version has KILLS=20.
TINY = "--d_model 16 --encoder_layers 1 --decoder_layers 1 --round_tokens 300 --num_beams 1 --metrics bleu"

# Imports once, and forks for each attempt. A child kills itself at its n-th file operation, which aims most
# kills at saves, or else a random time into the run.
KILLER = """
import os, random, signal, sys, time
import torch
torch.set_num_threads(1)
import hf_runmt.cli.train
from hf_runmt.cli import main

kills, folder, *words = sys.argv[1:]

def attempt(name, operation=None, seconds=None):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    operations = []
    def watch(event, arguments):
        writes = event == "open" and name in str(arguments[0]) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir"):
            operations.append(event)
            if len(operations) == operation:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)
    if seconds:
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        signal.setitimer(signal.ITIMER_REAL, seconds)
    os._exit(main([*words, "--output_dir", f"{folder}/{name}"]))

start = time.monotonic()
assert attempt("whole") == 0
whole, rng, done, runs = time.monotonic() - start, random.Random(0), 0, 0
while done < int(kills):
    moment = {"seconds": rng.uniform(0, whole / 3)} if done % 4 == 3 else {"operation": rng.randint(1, 150)}
    status = attempt(f"killed-{runs}", **moment)
    assert status in (0, -signal.SIGKILL), status
    done, runs = done + bool(status), runs + (not status)
assert attempt(f"killed-{runs}") == 0
"""


@pytest.fixture
def words(tmp_path):
    def make(method):
        data = toy.write_data(tmp_path, 280)
        (a, b), plain = data.parallel[0].values(), {"runmt": f"cc={data.mono[0]['cc']}"}
        plain["joint"] = f"bb={toy.write(tmp_path / 'more', toy.lines('bb', 30, 9))}"
        steps = ["--max_steps", "12", "--save_steps", "2", "--eval_strategy", "no"]
        return ["train", "--parallel", f"aa={a}", f"bb={b}", "--mono", plain[method], *TINY.split(), *steps]

    return make


def weights(folder):
    models = sorted(folder.glob("**/model.safetensors"))
    return {
        str(path.relative_to(folder)): hash(path.read_bytes())
        for path in models
        if "incomplete" not in str(path)
    }


@pytest.mark.parametrize("method", ["runmt", "joint"])
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_weights(words, tmp_path, method):
    command = [sys.executable, "-c", KILLER, str(KILLS), tmp_path, *words(method)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr[-3000:]
    expected = weights(tmp_path / "whole")
    assert len(expected) > 2
    assert all(weights(folder) == expected for folder in tmp_path.glob("killed-*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops_and_no_step_is_lost(cli, words, tmp_path, monkeypatch, number):
    command, steps, step = [*words("runmt"), "--save_steps", 100], [], Trainer.training_step
    assert cli(*command, "--output_dir", tmp_path / "whole")[0] == 0

    def signalled(*args, **options):
        steps.append(0)
        if len(steps) in (3, 6):  # The second is a stage's last.
            signal.raise_signal(number)
        return step(*args, **options)

    monkeypatch.setattr(Trainer, "training_step", signalled)
    before = signal.getsignal(number)
    assert [cli(*command, "--output_dir", tmp_path / "run")[0] for _ in range(3)] == [128 + number] * 2 + [0]
    assert (len(steps), signal.getsignal(number)) == (12, before)
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


def test_a_full_disk_leaves_the_last_checkpoint(cli, words, tmp_path, monkeypatch):
    save = torch.save

    def full(value, path):
        if "checkpoint-4" in str(path):
            Path(path).write_bytes(b"cut")
            raise RuntimeError("file write failed")
        save(value, path)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", full)
        assert_refused(cli(*words("runmt"), "--output_dir", tmp_path / "run"), "checkpoint-4", "disk is full")
    assert [path.name for path in tmp_path.glob("run/stages/*/*")] == ["checkpoint-2"]
    assert cli(*words("runmt"), "--output_dir", tmp_path / "run")[0] == 0


def test_one_bad_gradient_is_skipped(corpora, tmp_path):
    class Watch(TrainerCallback):
        def on_step_end(self, *_, **__):
            seen.append(model.output_bias.detach().clone())

    model, seen = toy.random_model(corpora), []
    model.output_bias.register_hook(lambda gradient: gradient * (math.nan if len(seen) == 1 else 1))
    args = RunmtTrainingArguments(str(tmp_path), max_steps=4, use_cpu=True, save_strategy="no")
    RunmtTrainer(
        model, args, train_dataset=corpora, objectives=[Supervised("aa", "bb")], callbacks=[Watch]
    ).train()
    assert [seen[step].equal(seen[step + 1]) for step in range(3)] == [True, False, False]
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_decoding_that_runs_out_of_memory_splits_its_batch(backbone, monkeypatch):
    translate, lines = Translator(backbone.model, backbone.tokenizer), toy.lines("aa", 30, 1)
    expected, start, sizes = translate(lines, "aa", "cc"), translate.backbone.start, []

    def small(sources, *args):
        sizes.append(len(sources.ids))
        if sizes[-1] > 9:
            raise torch.OutOfMemoryError
        return start(sources, *args)

    monkeypatch.setattr(translate.backbone, "start", small)
    assert translate(lines, "aa", "cc") == expected
    sizes.clear()
    translate(lines, "aa", "cc")
    assert max(sizes) <= 9  # It remembers.


@pytest.mark.parametrize(
    ("variable", "name"), [("FSDP", "FSDP"), ("DEEPSPEED", "DeepSpeed"), ("MEGATRON_LM", "Megatron")]
)
def test_other_launch_modes_are_refused_by_name(cli, words, tmp_path, monkeypatch, variable, name):
    monkeypatch.setenv(f"ACCELERATE_USE_{variable}", "true")
    assert_refused(cli(*words("runmt"), "--output_dir", tmp_path / "run"), name, "DDP")
    with pytest.raises(UserError, match=name):
        RunmtTrainingArguments(str(tmp_path), max_steps=1)


ONE_MACHINE = """
import os, signal, sys
from transformers import Trainer
from hf_runmt.cli import main
step = Trainer.training_step
def signalled(self, *args, **options):
    if os.environ["RANK"] == "1" and self.state.global_step == 2 and not os.path.exists("signalled"):
        open("signalled", "w").close()
        signal.raise_signal(signal.SIGTERM)
    return step(self, *args, **options)
Trainer.training_step = signalled
print("status", main(sys.argv[1:]), main(sys.argv[1:]), flush=True)
"""


def test_two_machines_on_loopback_train_save_and_resume(words, tmp_path):
    script = toy.write(tmp_path / "script.py", [ONE_MACHINE])
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--nproc_per_node=1",
        *toy.loopback_rendezvous(),
    ]
    options = [
        "--eval_strategy",
        "steps",
        "--save_steps",
        "6",
        "--gradient_accumulation_steps",
        "2",
        "--gradient_checkpointing",
    ]
    machines = [
        subprocess.Popen(
            [*launcher, f"--node_rank={rank}", script, *words("runmt"), *options, "--output_dir", "run"],
            cwd=tmp_path,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs = [machine.communicate(timeout=240)[0] for machine in machines]
    finally:
        for machine in machines:
            machine.terminate()
    assert all("status 143 0" in output for output in outputs), "\n".join(outputs)
    assert (
        outputs[0].count("Inducing"),
        outputs[0].count("lexicon: step 3/6"),
        outputs[1].count("kept"),
    ) == (1, 1, 0)
    assert len(Translator.from_pretrained(tmp_path / "run").directions) == 6
