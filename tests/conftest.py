import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("download") and os.environ.get("PERFGATE_TEST_DOWNLOADS") != "1":
        pytest.skip("needs a download; set PERFGATE_TEST_DOWNLOADS=1")


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("PERFGATE_CORPUS"):
        pytest.skip("PERFGATE_CORPUS does not name a corpus of real traces")
    return Path(os.environ["PERFGATE_CORPUS"])
