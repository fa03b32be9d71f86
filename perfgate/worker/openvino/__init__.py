"""Runs a model under OpenVINO."""

import sys

# Importing openvino would start this package, which reports usage. Without it, OpenVINO uses a stub of its own.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
