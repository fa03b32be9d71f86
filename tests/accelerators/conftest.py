import os
from pathlib import Path

import pytest


def interpreter(variable, packages):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name an interpreter with {packages}")
    return os.environ[variable]


@pytest.fixture
def plugins_python():
    return interpreter("PERFGATE_TEST_PLUGINS_PYTHON", "onnxruntime, its QNN and WebGPU plugins, and openvino")


@pytest.fixture
def with_plugins(plugins_python):
    return "--python", plugins_python, "--baseline-python", plugins_python


@pytest.fixture
def with_webgpu():
    python = interpreter("PERFGATE_TEST_WEBGPU_PYTHON", "onnxruntime-webgpu")
    return "--python", python, "--baseline-python", python


@pytest.fixture
def software_gpu(monkeypatch):
    driver = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
    if not driver.exists():
        pytest.skip("needs the software Vulkan driver of Debian's chromium")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(driver))
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
