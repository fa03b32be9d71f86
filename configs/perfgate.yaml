# yaml-language-server: $schema=perfgate.schema.json
# perfgate's own gate. Each side generates its models with its own code.

defaults:
  build: python -m benchmarks.models build/models
  sources: [benchmarks/models.py, perfgate/demo/exporter.py]
  budgets:
    latency: {max_regression: 5%, max_drift: 15%}

benchmarks:
  stack:
    model: build/models/stack.onnx
    budgets:
      ops:
        - {op: Cast, max_count: 0}
  feed_forward:
    model: build/models/feed_forward.onnx
    dims: {batch_size: [1, 4], sequence_length: 64}
    budgets:
      memory: {max_regression: 10%}
      ops:
        - {op: "*", each: op, max_regression: 25%}
        - {op: Erf, max_count: 0}  # Left over only if the GELU is no longer fused.
