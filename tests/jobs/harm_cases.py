"""Ways in which a recorder can be noticed from the job. Each case prints what it saw."""

import contextlib
import gc
import signal
import threading
import traceback
import weakref

import tensorflow as tf
from tensorflow.python.eager import context, executor
from tensorflow.python.ops.collective_ops import all_reduce_v2

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.threading.set_inter_op_parallelism_threads(8)
ONES, ONE, TWO = tf.ones(4), tf.constant(1), tf.constant(2)
GROUP = tf.constant(72)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def draw(key):
    return all_reduce_v2(tf.random.uniform([], 0, 2**30, tf.int32, seed=2), 1, 70, key)


def case_draws_of_overlapping_calls():
    barrier, drawn = threading.Barrier(1), []

    @tf.function
    def meet_and_draw(key):
        with tf.control_dependencies([tf.numpy_function(lambda: barrier.wait(), [], tf.int64)]):
            return draw(key)

    function = meet_and_draw.get_concrete_function(ONE)
    if tf.__version__ < "2.22":  # in old releases, first calls that overlap race to make kernels
        function(tf.constant(99))
    barrier = threading.Barrier(4)

    def work(first):
        drawn.extend([int(function(tf.constant(first + n))) for n in range(3)])

    threads = [threading.Thread(target=work, args=(10 * n,)) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    return sorted(drawn)


def case_draws_with_and_without_a_device():
    function, drawn = tf.function(draw).get_concrete_function(ONE), []
    for key, device in enumerate([None, "CPU:0", "/job:localhost", None], 100):
        with tf.device(device):
            drawn.append(int(function(tf.constant(key))))
    return drawn


def case_draws_of_a_function_with_two_callers():
    def twice(inner, key):
        first = inner(tf.constant(key))
        return first, inner(first * 0 + key + 1)

    kept_apart = tf.function(draw, experimental_attributes={"_noinline": True})
    both = tf.function(twice)(tf.function(draw), 200), tf.function(twice)(kept_apart, 210)
    return tf.nest.map_structure(int, both)


def case_locals_die_on_time():
    class Local:
        pass

    def replica():
        return tf.distribute.get_replica_context().all_reduce("SUM", [ONES + 1, ONES + 2])

    def holding(work):
        local = Local()
        work()
        return weakref.ref(local)

    gc.disable()
    graph = tf.function(lambda: all_reduce_v2(ONES, 1, 70, 300))
    works = [lambda: all_reduce_v2(ONES, 1, 70, 301), graph, graph, lambda: strategy.run(replica)]
    alive = [holding(work)() is not None for work in works]
    gc.enable()
    return alive


def case_queueing_waits_for_nothing():
    """The first call blocks until the last has been queued."""
    queued, waited = threading.Event(), []

    @tf.function
    def blocked(value):
        opened = tf.numpy_function(lambda: waited.append(queued.wait(20)) or 0, [], tf.int64)
        with tf.control_dependencies([opened]):
            return all_reduce_v2(value, 1, 70, 400)

    function = blocked.get_concrete_function(ONES)
    with context.execution_mode(context.ASYNC):
        function(ONES)
        all_reduce_v2(function(ONES), 1, 70, 401)
        queued.set()
        context.async_wait()
    return waited


def case_shapes_of_pending_results():
    function = tf.function(lambda x: all_reduce_v2(x, 1, 70, 450)).get_concrete_function(ONES)
    with context.execution_mode(context.ASYNC):
        return [(function(ONES).shape[0], len(function(ONES))) for _ in range(20)]


def case_an_executor_for_each_device():
    sums, queues = [], [executor.new_executor(enable_async=True) for _ in range(2)]
    for device, queue in enumerate(queues):
        with context.executor_scope(queue), tf.device(f"CPU:{device}"):
            sums.append(all_reduce_v2(ONES, TWO, tf.constant(71), ONE))
    return [float(total.numpy()[0]) for total in sums]


def case_what_a_signal_handler_raises():
    """Kept clear of the places where TensorFlow itself swallows such an exception, or aborts."""
    traced = tf.function(lambda: all_reduce_v2(ONES, 1, 70, 501)).get_concrete_function()

    def function():
        context.context().call_function(traced.name, traced.captured_inputs, 1)

    function()
    lost = []
    for attempt, kind in enumerate([TimeoutError, IndexError, SystemExit] * 100):
        interrupted = []

        def handler(number, frame):
            interrupted.append(" < ".join(f.f_code.co_name for f, _ in traceback.walk_stack(frame)))
            del number, frame
            raise kind

        signal.signal(signal.SIGALRM, handler)
        with contextlib.suppress(kind):
            signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt / 100_000)
            while not interrupted:
                function() if attempt % 2 else all_reduce_v2(ONES, ONE, GROUP, ONE)
            lost.append((kind.__name__, interrupted[0]))
    return lost


tf.random.set_seed(1)
for name, case in list(globals().items()):
    if name.startswith("case_"):
        print("RESULT", name.removeprefix("case_"), case())
