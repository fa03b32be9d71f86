import lib
import pytest


def test_parse(benchmark):
    benchmark(lib.parse)


def test_render(benchmark):
    benchmark(lib.render)


@pytest.mark.skip(reason="no device")
def test_device(benchmark):
    benchmark(lib.render)
