"""Adds summaries of values to the builder's traces."""

import numpy as np
from builder import LOOP, gradients, line

from tracediff.recorder.format.definitions import Entry, Layout, Phase, Role
from tracediff.recorder.tensorflow.values import definitions
from tracediff.recorder.tensorflow.values.norms import Writer

SIZE = 64
SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], (4, SIZE))


class Trainer:
    """One rank, whose steps reduce the gradients of `kernel` and `bias`, and a loss."""

    def __init__(self, rank, stride=1, reduces=True, device="CPU:0", **roles):
        self.rank, self.stride, self.reduces, self.steps = rank, stride, reduces, 0
        roles = {"kernel": Role.TRAINED, "bias": Role.TRAINED} | roles
        self.weights = {name: np.linspace(1, 2, SIZE) for name in roles}
        entries = [Entry(n, f"1/{n}", str(SIZE), "float32", r, True) for n, r in roles.items()]
        self.layout = definitions.layout_id(rank.recording, Layout(device, tuple(entries)))
        sent = [
            Entry(name, f"1/{name}", "4", "float32", Role.GRADIENT) for name in ("kernel", "bias")
        ]
        self.sent = Writer(
            rank.recording, device, [*sent, Entry("loss", "", "?", "float32", Role.OTHER)]
        )

    def check(self, phase):
        values = np.array(list(self.weights.values()))
        recording = self.rank.recording
        with np.errstate(all="ignore"):
            numbers = {"squares": (values**2).sum(1), "sums": (values @ SIGNS.T).ravel()}
        when = {"step": self.steps, "phase": phase, "progress": recording.sink.progress}
        stack = recording.stack(self.rank.stack(line(10, LOOP)))
        recording.write(summary={"layout": self.layout, "stack": stack, **when, **numbers})

    def step(self, update=0.01, sent=None, loss=1.0):
        """`sent` is the norm of each gradient. By default it differs by rank and by step."""
        if not self.steps:
            self.check(Phase.BEFORE)
        self.steps += 1
        sent = 1 + self.rank.rank / 10 + self.steps / 100 if sent is None else sent
        self.sent.write(self.steps, np.square(np.append(np.broadcast_to(sent, 2), loss)) / 2)
        self.rank.step(
            shape=(8,) if self.reduces else (),
            label=gradients("kernel", "bias") if self.reduces else None,
        )
        self.weights["kernel"] = self.weights["kernel"] - update
        if self.steps % self.stride == 0:
            self.check(Phase.AFTER)

    def train(self, steps, **how):
        for _ in range(steps):
            self.step(**how)

    def assign(self, at, name="kernel", value=5.0):
        self.weights[name] = np.full(SIZE, value)
        stack = self.rank.stack(at)
        definitions.write_assignment(self.rank.recording, f"1/{name}", stack, self.steps)

    def end(self):
        self.check(Phase.END)
        self.rank.exit()
