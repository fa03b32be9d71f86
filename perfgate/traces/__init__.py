"""Readers that turn each profiler's file into the same `Trace`. They compute no statistics.

A reader is a module with `recognises(head: bytes) -> bool` and `read(stream) -> list[Trace]`.
"""
