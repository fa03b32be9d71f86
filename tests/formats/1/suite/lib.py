import time


def parse():
    time.sleep(0.005)


def render():
    time.sleep(0.002)
