benchmarks:
  net:
    traces: trace.json
    sources: [model.txt]
    machine: lab
    noise: 1%
    threads: 2
    dims: {batch_size: 4}
    inputs: {x: {range: [0, 9]}}
    options: {graph_optimization: basic}
