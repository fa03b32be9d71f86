benchmarks:
  ops:
    pytest: bench_ops.py
    sources: [lib.py, bench_ops.py]
    budgets: {latency: {max_regression: 100%}}
  serve:
    server: [python, -m, http.server, "{port}", --bind, 127.0.0.1]
    request: {path: /lib.py}
    load: {clients: 2}
    sources: [lib.py]
    time_limit: 5s
    budgets: {latency: {max_regression: 300%}, throughput: {max_regression: 90%}}
