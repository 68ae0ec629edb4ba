import json
import os
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["this", "generic"])
def test_kernels_survive_damage_with_bounds_checks_on(processor):
    """The generic processor has no AVX2, so this also proves the portable code."""
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    if processor == "generic":
        environment["NUMBA_CPU_NAME"] = "generic"
    command = [sys.executable, "-m", "tests.images.fuzz_kernels", "4000" if processor == "this" else "400"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr[-3000:]
    assert min(json.loads(result.stdout).values()) > 5
