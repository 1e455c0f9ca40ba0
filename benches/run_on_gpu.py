#!/usr/bin/env python3
"""Runs the GPU bundle's tests, and its benchmarks beside their peers, and prints one table.

The Python that runs it needs PyTorch with CUDA, transformers and PEFT. The models have random weights of the real
shapes. Whatever compiles or loads does so first, all at once; then each is timed alone. What fails, or does not end in
time, is a row of the table too, and its log is in --out.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

BUNDLE = Path(__file__).resolve().parents[1]
PICTURE = BUNDLE / "examples/assets/road.png"
TESTS = ["caf", "loss", "gpu", "training"]
KERNEL_CASES = ["width=72 queries=64 keys=3328", "width=448 queries=512 keys=3328", "vocabulary=151936"]
QUESTION, TOKENS, RUNS = "Is the road wet?", 96, 3
BATCH, STEPS = 4, 20
# What is not ready after this share of the time is stopped, so that the rest has time and a quiet machine.
WARMING_SHARE = 0.55

Row = tuple[str, str, str, str, str, str]
Timing = Callable[[], list[Row]]


class Runner:
    """Starts programs, keeps their logs, and stops those that are left at the deadline."""

    def __init__(self, out: Path, seconds: float) -> None:
        self.out, self.deadline = out, time.monotonic() + seconds
        self.started: list[subprocess.Popen[str]] = []
        self.waiting: list[subprocess.Popen[str]] = []
        timer = threading.Timer(seconds, self.stop)
        timer.daemon = True
        timer.start()

    def start(self, log: str, *command: Any, cwd: Path = BUNDLE) -> subprocess.Popen[str]:
        if time.monotonic() > self.deadline:
            raise RuntimeError("no time was left")
        with (self.out / f"{log}.log").open("a") as errors:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            process = subprocess.Popen(list(map(str, command)), cwd=cwd, text=True, start_new_session=True, **pipes)
        self.started.append(process)
        return process

    def finish(self, log: str, process: subprocess.Popen[str]) -> str:
        output, _ = process.communicate("\n")
        with (self.out / f"{log}.log").open("a") as file:
            file.write(output)
        if process.returncode:
            raise RuntimeError("out of time" if time.monotonic() > self.deadline else f"failed: see {log}.log")
        return output

    def run(self, log: str, *command: Any, cwd: Path = BUNDLE) -> str:
        return self.finish(log, self.start(log, *command, cwd=cwd))

    def stop(self, spared: Sequence[subprocess.Popen[str]] = ()) -> None:
        for process in self.started:
            if process.poll() is None and process not in spared:
                os.killpg(process.pid, signal.SIGKILL)


def compare(measure: str, case: str, peer: str, ours: float, theirs: float) -> Row:
    """Both are costs, so a ratio above 1 is in our favour."""
    return measure, case, peer, f"{ours:.4g}", f"{theirs:.4g}", f"{theirs / ours if ours else float('inf'):.2f}"


def test(runner: Runner, name: str, backend: str) -> Timing:
    wanted = [f"{backend}::", "--include-ignored", "--skip", "detector"]
    output = runner.run(f"{backend}-{name}", BUNDLE / f"{name}-tests", *wanted, cwd=BUNDLE / "crates/vlm-train")
    summary = output.rsplit("test result: ok. ", 1)[-1].split(";")[0]
    return lambda: [("tests", f"{name} on {backend}", "", summary, "", "")]


def kernels(runner: Runner, args: argparse.Namespace, case: str) -> Timing:
    def measure() -> list[Row]:
        flags = ["--device", args.device, "--python", sys.executable, "--peers", "pytorch", "--only", case]
        lines = [json.loads(line) for line in runner.run("kernels", BUNDLE / "kernel-bench", *flags).splitlines()]
        if not lines:
            raise RuntimeError("PyTorch failed: see kernels.log")
        return [compare(f"{at['measure']}, {at['unit']}", case, "PyTorch", at["ours"], at["theirs"]) for at in lines]

    measure()
    return measure


def costs(runs: list[dict[str, Any]]) -> tuple[float, float]:
    """The best first token, and the best time for each further one, in milliseconds."""
    further = (
        run["seconds"]["decode"] / max(run["tokens"]["generated"] - 1, 1) for run in runs if run["seconds"]["decode"]
    )
    return 1e3 * min(run["seconds"]["first_token"] for run in runs), 1e3 * min(further)


def inference(runner: Runner, args: argparse.Namespace, model: Path, compiled: bool) -> Timing:
    peer, log = "transformers, compiled" if compiled else "transformers", f"{model.name}-inference"
    shared = ["--model", model, "--detail", "high", "--precision", "bf16", "--threads", 8, "--max-tokens", TOKENS]
    script = [sys.executable, "benches/peers/transformers_ask.py", *shared, "--image", PICTURE, "--runs", RUNS]
    theirs = runner.start(log, *script, "--device", args.peer_device, "--wait", *["--compile"] * compiled, QUESTION)

    def ours() -> list[dict[str, Any]]:
        # Each picture differs, so no cache helps; and tokens are sampled, so that no drafted one does.
        folder = Path(tempfile.mkdtemp(dir=model.parent))
        for index in range(RUNS + 1):
            Image.open(PICTURE).rotate(index).save(folder / f"{index}.png")
            sample = {"question": QUESTION, "images": [f"{index}.png"], "answers": ["no"]}
            with (folder / "samples.jsonl").open("a") as file:
                print(json.dumps(sample), file=file)
        flags = ["--device", args.device, "--temperature", 5, "--concurrency", 1, "--metrics", "exact_match"]
        runner.run(
            log, BUNDLE / "roadvqa", "eval", "--dataset", "samples.jsonl", "--out", "run", *shared, *flags, cwd=folder
        )
        return [json.loads(line) for line in (folder / "run/predictions.jsonl").read_text().splitlines()]

    def measure() -> list[Row]:
        both = zip(costs(ours()), costs(json.loads(runner.finish(log, theirs))), strict=True)
        names = ["first token, ms", "further token, ms"]
        return [compare(name, model.name, peer, *pair) for name, pair in zip(names, both, strict=True)]

    if not compiled:
        ours()
    assert theirs.stdout
    theirs.stdout.readline()
    runner.waiting.append(theirs)
    return measure


def training(runner: Runner, args: argparse.Namespace, model: Path) -> Timing:
    folder, log = Path(tempfile.mkdtemp(dir=model.parent)), f"{model.name}-training"
    flags = [folder, "--model", model, "--text", "--batch", BATCH, "--steps", STEPS, "--device", args.peer_device]
    # The samples are copies of one, which the peer reads each time.
    settings = f"share_prefixes = false\nepochs = 1\nbatch_size = {BATCH}\nvalidation = 0\nmicro_batch_tokens = 8192"
    (folder / "config.toml").write_text(settings)
    runner.run(log, sys.executable, "benches/peers/peft_train.py", "prepare", *flags)
    ours: list[Any] = [BUNDLE / "roadvqa", "train", "--dataset", "samples.jsonl", "--config", "config.toml", "--json"]
    ours += ["--model", model, "--device", args.device, "--precision", "bf16"]
    runner.run(log, *ours, "--out", "warm", "--stop-after", 2, cwd=folder)

    def measure() -> list[Row]:
        own = runner.run(log, *ours, "--out", "timed", cwd=folder)
        theirs = runner.run(log, sys.executable, "benches/peers/peft_train.py", "train", *flags)
        own_step, their_step = (1e3 * json.loads(output)["seconds"] / STEPS for output in (own, theirs))
        return [compare("LoRA step, ms", model.name, "PEFT", own_step, their_step)]

    return measure


def run_all(runner: Runner, args: argparse.Namespace, scratch: Path) -> list[Row]:
    with ThreadPoolExecutor(64) as pool:
        script = [sys.executable, "benches/full_size.py"]
        made = {name: pool.submit(runner.run, name, *script, name, scratch / name) for name in args.models}

        def with_model(prepare: Callable[[Path], Timing], name: str) -> Timing:
            made[name].result()
            return prepare(scratch / name)

        jobs = {f"{name} on {on}": pool.submit(test, runner, name, on) for on in args.tests for name in TESTS}
        for name in args.models:
            for kind, compiled in [("eager", False), ("compiled", True)]:
                prepare = partial(inference, runner, args, compiled=compiled)
                jobs[f"{name}, {kind}"] = pool.submit(with_model, prepare, name)
        jobs |= {case: pool.submit(kernels, runner, args, case) for case in args.kernels}
        for name in args.models:
            jobs[f"{name}, training"] = pool.submit(with_model, partial(training, runner, args), name)
        _, late = wait(jobs.values(), timeout=args.seconds * WARMING_SHARE)
        if late:
            runner.stop(spared=runner.waiting)
        rows: list[Row] = []
        for name, job in jobs.items():
            try:
                if job in late:
                    raise RuntimeError("not ready in time")
                rows += job.result()()
            except (RuntimeError, ValueError, OSError) as error:
                rows.append(("NOT MEASURED", name, "", str(error), "", ""))
        runner.stop()
        return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="ours, in the benchmarks")
    parser.add_argument("--peer-device", default="cuda")
    parser.add_argument("--tests", nargs="*", default=["cuda", "wgpu"], help="the backends to test")
    parser.add_argument("--kernels", nargs="*", default=KERNEL_CASES)
    parser.add_argument("--models", nargs="*", default=["smolvlm-500m", "internvl3-1b", "qwen2.5-vl-3b"])
    parser.add_argument("--seconds", type=float, default=525, help="after which everything stops")
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT", "results")))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    runner, card = Runner(args.out.resolve(), args.seconds), "No NVIDIA card"
    if shutil.which("nvidia-smi"):
        card = runner.run("card", "nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            rows = run_all(runner, args, Path(scratch))
        finally:
            runner.stop()
    lines = [("Measure", "Case", "Peer", "Ours", "Theirs", "Ratio"), ("---",) * 6, *rows]
    table = f"{card.strip()}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (args.out / "table.md").write_text(table)
    print(table, end="")
    return int(any(row[0] == "NOT MEASURED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
