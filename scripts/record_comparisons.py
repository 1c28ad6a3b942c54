"""Record the variants of one job that the tests of `tracediff compare` read, into tests/compared/.

.venv/bin/python scripts/record_comparisons.py [NAME ...]
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from record_samples import ROOT, scrub

from tracediff.launcher.workers import local_workers


class Variant(NamedTuple):
    edits: tuple[tuple[str, str], ...] = ()
    arguments: tuple[str, ...] = ()
    workers: int = 2
    script: str = "train.py"


_DROPOUT = (("= hidden(rows)", "= tf.nn.dropout(hidden(rows), 0.25)"),)
_KERAS_3 = (
    ("import tf_keras as keras", "import keras"),
    ("dense(8, seed=1)]", "dense(8, seed=1), keras.layers.Dropout(0.25)]"),
    ("hidden(rows)", "hidden(rows, training=True)"),
)
# Lines, keys, automatic names and folders all shift, and the training stays the same.
_MOVED = (
    ("import time\n", "import time\n\n# A remark\n# of two lines.\n"),
    ("with strategy.scope():\n", "with strategy.scope():\n    dense(3, 0).build([None, 3])\n"),
)
VARIANTS = {
    "base": Variant(),
    "again": Variant(),
    "rate": Variant(arguments=("--rate", "0.5")),
    "layer": Variant((("dense(8, seed=1)]", "dense(8, seed=1), dense(8, seed=3)]"),)),
    "packs": Variant((("bytes_per_pack=0", "bytes_per_pack=32"),)),
    "slow_input": Variant((("sleep(0.02)", "sleep(0.12)"),)),
    "dropout": Variant(_DROPOUT),
    "dropout_again": Variant(_DROPOUT),
    "keras3_dropout": Variant(_KERAS_3),
    "keras3_dropout_again": Variant(_KERAS_3),
    "other_start": Variant((("seed=1", "seed=7"), ("seed=2", "seed=8"))),
    "moved": Variant(_MOVED, workers=3, script="elsewhere/train.py"),
}


def record(name: str, variant: Variant, folder: Path) -> None:
    source = (ROOT / "tests" / "jobs" / "compared.py").read_text()
    for old, new in variant.edits:
        if old not in source:
            sys.exit(f"{name}: the job no longer holds {old!r}")
        source = source.replace(old, new)
    (folder / variant.script).parent.mkdir(exist_ok=True)
    (folder / variant.script).write_text(source)
    command = [sys.executable, variant.script, "--output", f"./{name}", *variant.arguments]
    environ = os.environ | {"TRACEDIFF_DIR": "traces"}
    with local_workers(variant.workers, command, folder, environ, folder) as workers:
        if any(worker.wait() for worker in workers):
            sys.exit((folder / "rank0.log").read_text())


def main() -> None:
    for name in sys.argv[1:] or VARIANTS:
        target = ROOT / "tests" / "compared" / name
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            record(name, VARIANTS[name], folder)
            shutil.rmtree(target, ignore_errors=True)
            target.mkdir(parents=True)
            for trace in (folder / "traces").glob("*.pb"):
                (target / trace.name).write_bytes(scrub(trace.read_bytes(), folder))
        print(name, flush=True)


if __name__ == "__main__":
    main()
