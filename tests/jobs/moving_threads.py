"""Reads the stack of a thread that returns from its frames whenever a collection lets it run."""

import gc
import itertools
import threading
import time

from tracediff.recorder.stacks import threads


def narrow(depth):
    return narrow(depth - 1) if depth else time.sleep(1e-5)


def wide(depth, a=1, b="b", c=(), d=2.0, e=b"e"):  # overwrites the memory of narrow's frames
    return wide(depth - 1) if depth else time.sleep(1e-5)


def work():
    for descend, depth in itertools.cycle([(narrow, 40), (wide, 31), (narrow, 3), (wide, 50)]):
        descend(depth)


worker = threading.Thread(target=work, daemon=True)
worker.start()
gc.callbacks.append(lambda phase, info: time.sleep(1e-4))
gc.set_threshold(10, 10**9, 10**9)
outermost = {threads.stacks()[worker.ident][-1].f_code.co_name for _ in range(1000)}
gc.callbacks.clear()
print("RESULT", outermost)
