"""What runs inside a worker process: `serve`, and one module for each workload.

The interpreter may be Python 3.8 with no perfgate, so imports here are relative and reach only the
standard library, and for a model numpy and its runtime.
"""
