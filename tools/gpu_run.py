"""What the stages of gpu_check.py share: the bundle's programs, synthetic models and the report."""

import lzma
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0))
STAGE_SECONDS = 530
FAILURE_LINES = 40


@dataclass(frozen=True)
class Synthetic:
    """A model of synth_gguf.py."""

    shape: str
    weights: str

    def __str__(self) -> str:
        return f"{self.shape} {self.weights}"


@dataclass
class Outcome:
    command: list[str]
    ok: bool
    stdout: str
    stderr: str
    seconds: float

    def describe(self) -> str:
        lines = (self.stdout + self.stderr).splitlines()
        return "\n".join([f"$ {shlex.join(self.command)}", *lines[-FAILURE_LINES:]])


class Run:
    """One use of gpu-check. `folder` takes the models, and whatever the programs cache."""

    def __init__(self, devices: list[str], tiny: bool, folder: Path, report: Path) -> None:
        self.devices = devices
        self.tiny = tiny
        self.folder = folder
        self.failures = 0
        self._report = report
        self._deadline = 0.0
        self._writers = ThreadPoolExecutor(CORES)
        self._models: dict[Synthetic, Future[Path]] = {}
        report.write_text("# suri's check of a GPU\n")
        layer = "libVkLayer_khronos_validation.so"
        (folder / layer).write_bytes(lzma.decompress((BUNDLE / f"lib/{layer}.xz").read_bytes()))
        libraries = [os.environ.get("LD_LIBRARY_PATH"), str(BUNDLE / "lib"), str(folder)]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "VK_ADD_LAYER_PATH": str(BUNDLE / "lib"),
            "SURI_CACHE": str(folder / "cache"),
        }

    def begin(self, stage: str) -> None:
        self._deadline = time.monotonic() + STAGE_SECONDS
        self.say(f"\n## {stage.capitalize()}\n")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with self._report.open("a") as report:
            print(text, file=report)

    def quote(self, text: str) -> None:
        self.say(f"\n```\n{text.strip()}\n```\n")

    def judge(self, what: str, ok: bool, evidence: str = "") -> None:
        self.say(f"- {'passed' if ok else 'FAILED'}: {what}")
        if not ok:
            self.failures += 1
            self.quote(evidence)

    def execute(self, *words: object, **variables: str) -> Outcome:
        """Runs a command, until the stage's time is up at most."""
        command = [str(word) for word in words]
        started = time.monotonic()
        try:
            # In a group of its own, so that what a wrapper has started is stopped with it.
            process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
                env=self.environment | variables,
                process_group=0,
            )
        except OSError as error:
            return Outcome(command, False, "", str(error), 0)
        try:
            stdout, stderr = process.communicate(timeout=self._deadline - started)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = process.communicate()
            stderr += "\nIt was stopped, since the stage's time was up."
        return Outcome(command, process.returncode == 0, stdout, stderr, time.monotonic() - started)

    def suri(self, *words: object, **variables: str) -> Outcome:
        return self.execute(BUNDLE / "suri", *words, **variables)

    def order(self, models: Iterable[Synthetic]) -> None:
        """Starts to write models, each on a core of its own."""
        for model in models:
            if model not in self._models:
                self._models[model] = self._writers.submit(self._write, model)

    def path_of(self, model: Synthetic) -> Path:
        self.order([model])
        return self._models[model].result()

    def _write(self, model: Synthetic) -> Path:
        path = self.folder / f"{model.shape}-{model.weights}{'-tiny' * self.tiny}.gguf"
        if not path.exists():
            unfinished = path.with_suffix(".part")
            synth = [sys.executable, str(BUNDLE / "synth_gguf.py"), model.shape, model.weights]
            command = [*synth, str(unfinished), *["--tiny"] * self.tiny]
            if subprocess.run(command, check=False).returncode == 0:
                unfinished.rename(path)
            else:  # as on a full disk; then only the checks of this model fail
                unfinished.unlink(missing_ok=True)
        return path
