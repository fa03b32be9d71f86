benchmarks:
  chat:
    python: bench.py:setup
    sources: [net.py]
    dims: {tokens: 4}
    time_limit: 5s
    budgets:
      latency: {max_regression: 50%}
      first_item: {max_regression: 50%}
      throughput: {min: 1/s}
      outputs: {atol: 0}
