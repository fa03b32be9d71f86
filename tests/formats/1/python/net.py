import time


def generate(tokens):
    for token in range(tokens):
        time.sleep(0.005)
        yield token
