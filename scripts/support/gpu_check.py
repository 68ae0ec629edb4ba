"""Checks and measures imgpack's GPU paths with whatever is installed. It ends within eight minutes."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
VERSION = 1  # of the result file
SECONDS = 465  # for all checks together
PEERS = ("torch", "torchvision", "nvidia-dali-cuda120", "nvidia-dali-cuda130")


class Check(NamedTuple):
    name: str  # of its function in gpu_checks.py
    seconds: int
    needs: tuple[str, ...] = ("torch",)
    is_basis: bool = False  # the later ones cannot do without it


CHECKS = (
    Check("device", 60, is_basis=True),
    Check("photos", 90, is_basis=True),
    Check("doctor", 120),
    Check("busy_stream", 60),
    Check("second_gpu", 30),
    Check("scaling", 70),
    Check("training", 180, ("torch", "torchvision")),
    Check("dali", 60, ("torch", "nvidia.dali")),
    Check("gpu_tests", 180, ("torch", "nvidia.dali", "pytest", "timm", "hypothesis")),
)


def is_installed(module: str) -> bool:
    with contextlib.suppress(ImportError):  # its parent is missing
        return importlib.util.find_spec(module) is not None
    return False


def versions() -> dict[str, str | None]:
    listed = (ROOT / "pyproject.toml").read_text().partition("\ndependencies = [")[2].partition("\n]")[0]
    found: dict[str, str | None] = dict.fromkeys([*re.findall(r'^  "([\w-]+)', listed, re.M), *PEERS])
    for name in found:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def run(check: Check, seconds: float, work: Path, args: argparse.Namespace) -> dict[str, Any]:
    """In a process of its own, so that a crash or a hang costs only this check."""
    answer, log = work / f"{check.name}.json", work / f"{check.name}.log"
    command = [sys.executable, ROOT / "scripts/support/gpu_checks.py", check.name, work, args.device, args.folder]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with log.open("wb") as output:
        environment = os.environ | {"PYTHONPATH": path}
        child = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        status = "failed" if seconds == check.seconds else "skipped"
        return {"status": status, "reason": f"stopped after {seconds:.0f} s"}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    if answer.exists():
        return json.loads(answer.read_text())
    said = log.read_text(errors="replace")
    if absent := re.search(r"^ModuleNotFoundError: No module named '(.*)'$", said, re.M):
        return {"status": "skipped", "reason": f"needs {absent[1]}"}
    return {"status": "failed", "reason": f"exit status {child.returncode}: {said[-1500:]}"}


def main() -> int:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("folder", nargs="?", default="", help="photos to use in place of synthetic ones")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses without a GPU")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"))
    args, deadline, found = parser.parse_args(), time.monotonic() + SECONDS, versions()
    checks: dict[str, dict[str, Any]] = {}
    result = {"kind": "imgpack gpu-check", "version": VERSION, "device": args.device, "checks": checks}
    result |= {"python": platform.python_version(), "versions": found}
    print("Not installed:", ", ".join(name for name in found if not found[name]) or "nothing")
    lacking = ""
    with tempfile.TemporaryDirectory() as work:
        for check in CHECKS:
            started, missing = time.monotonic(), ", ".join(name for name in check.needs if not is_installed(name))
            reason = lacking or (missing and f"needs {missing}") or ("no time is left" if started > deadline else "")
            seconds = min(check.seconds, deadline - started)
            outcome = {"status": "skipped", "reason": reason} if reason else run(check, seconds, Path(work), args)
            if check.is_basis and outcome["status"] != "ok":
                lacking = lacking or f"needs the {check.name} check"
            checks[check.name] = outcome | {"seconds": round(time.monotonic() - started)}
            args.output.write_text(json.dumps(result, indent=1) + "\n")
            print(f"{check.name}: {outcome['status']}", flush=True)
            for name, value in list(outcome.items())[1:]:
                print(f"  {name}: {value}", flush=True)
    print(f"Wrote {args.output}." + (" Nothing ran on a GPU." if args.device == "cpu" or lacking else ""))
    return int(bool(lacking) or any(outcome["status"] == "failed" for outcome in checks.values()))


if __name__ == "__main__":
    sys.exit(main())
