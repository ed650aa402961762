import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# The tests are small and run in parallel processes, where more threads only contend.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real motion capture, which is not part of the project."""
    folder = os.environ.get("IMPLICITMOTION_DATA")
    if not folder:
        pytest.skip("IMPLICITMOTION_DATA is not set")
    return Path(folder)
