"""The fix that a help text prescribes, applied to the example that gets that text."""

import shutil

import pytest
import real
from builder import ROOT

from tracediff.analyzer import load

pytestmark = [pytest.mark.slow, pytest.mark.advice]
CHIEF = "strategy.cluster_resolver.task_id == 0"
FIXES = {
    "slot_order": [("in order:", "in sorted(order):")],
    "metric_order": [(", reverse=strategy.cluster_resolver.task_id == 1", "")],
    "chief_only_callback": [(f" if {CHIEF} else []", "")],
    "chief_only_checkpoint": [(f"if {CHIEF}:", "if True:")],
    "chief_only_metric_read": [
        ("    if rank == 0 and", "    total = seen.result()\n    if rank == 0 and"),
        ("float(seen.result())", "float(total)"),
    ],
    "vocab_size_per_worker": [("texts[rank::2]", "texts")],
    "swapped_gradients": [
        ("\n\n\n@tf.function", "\nweights.sort(key=lambda v: v.name)\n@tf.function")
    ],
    "reduce_op_differs": [('["SUM", "MEAN"][rank]', '"SUM"')],
    "sparse_on_one_worker": [("zip(gradients,", "zip(map(tf.convert_to_tensor, gradients),")],
    "restore_on_chief_only": [
        ('f"disk_of_node{rank}"', '"disk_of_node0"'),
        (
            "w = tf.Variable(0.0)",
            "w = tf.Variable(0.0)\nstrategy.reduce('SUM', strategy.run(lambda: w + 0), None)",
        ),
    ],
    "uneven_shards": [("in shard:", "in shard.repeat().take(4):")],
    "early_stop_on_one_worker": [
        (
            "if epoch and local_scores[epoch] < local_scores[epoch - 1]:",
            "worse = tf.constant(float(epoch and local_scores[epoch] < local_scores[epoch - 1]))\n"
            "        if strategy.reduce('SUM', strategy.run(lambda: worse), None):",
        )
    ],
    "branch_in_graph": [
        (
            "if tf.math.is_finite(loss):",
            "if tf.math.is_finite(strategy.reduce('SUM', strategy.run(lambda: loss), None)):",
        )
    ],
    "keras3_fit": [("import keras", "import tf_keras as keras")],
    "late_tf_config": [('os.environ.pop("TF_CONFIG")', 'os.environ["TF_CONFIG"]')],
    "tf_config_order_differs": [('os.environ["TF_CONFIG"] = json.dumps(config)', "")],
    "device_count_differs": [("[2, 1][rank]", "2")],
    "pack_size_differs": [("[0, 16][rank]", "16")],
}


@pytest.mark.parametrize("name", FIXES)
def test_the_prescribed_fix_makes_the_ranks_agree(tmp_path, name):
    source = (ROOT / "examples" / f"{name}.py").read_text()
    for broken, mended in FIXES[name]:
        assert broken in source
        source = source.replace(broken, mended)
    (tmp_path / "train.py").write_text(source)
    shutil.copy(ROOT / "examples" / "_keras2.py", tmp_path)
    with real.workers(tmp_path / "train.py", tmp_path) as job:
        assert real.finish(job) == [0, 0], real.logs(tmp_path)[-3000:]
    report = load(tmp_path / "traces").diagnose()
    assert (report.verdict, len(report.ranks)) == ("agree", 2), report
