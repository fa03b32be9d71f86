"""Runs calls at the same time."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TypeVar

Key = TypeVar("Key")
Done = TypeVar("Done")


def in_parallel(calls: Mapping[Key, Callable[[], Done]]) -> dict[Key, Done]:
    """Runs each call in a thread. They are daemons, so that Ctrl-C does not wait for them as a pool would."""

    def run(call: Callable[[], Done], future: Future[Done]) -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    futures = {key: Future[Done]() for key in calls}
    for key, call in calls.items():
        threading.Thread(target=run, args=(call, futures[key]), daemon=True).start()
    return {key: future.result() for key, future in futures.items()}
