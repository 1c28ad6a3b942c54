"""Errors from NCCL, from the size of a message, and from the machine."""

from .. import decoding
from .entry import NUMBER, KnownError, Sort, Symptom

_DEBUG = "Run again with NCCL_DEBUG=INFO, and read the first NCCL WARN line of any worker."
_NCCL = r"(?:NCCL|nccl\w+\(.{0,200}? failed|NCCL operation .{0,200}? failed): "


def _nccl(title: str, example: str, patterns: tuple[str, ...], cause: str, fix: str) -> KnownError:
    return KnownError(
        title,
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        example,
        patterns,
        cause,
        f"{fix} {_DEBUG}",
        is_from_a_collective=True,
    )


ENTRIES = (
    KnownError(
        "NCCL is not available here",
        Symptom.LOCAL,
        Sort.SETUP,
        "No OpKernel was registered to support Op 'NcclAllReduce'",
        (
            r"No OpKernel was registered to support Op '_?Nccl\w+'",
            r"No registered '_?Nccl\w+' OpKernel",
            "NCCL is not supported on this",
            r"libnccl\.so\S* cannot open shared object",
        ),
        "NCCL needs NVIDIA GPUs, Linux and its library.",
        "pass cross_device_ops=tf.distribute.ReductionToOneDevice() to MirroredStrategy, or "
        "choose the RING implementation for several workers.",
    ),
    _nccl(
        "NCCL ran out of shared memory",
        "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a1b2",
        (r"NCCL WARN.{0,80}(?:shared memory segment|posix_fallocate failed|/dev/shm/nccl)",),
        "GPUs on one machine talk through /dev/shm, which a container keeps small.",
        "start the container with --shm-size=1g, or mount a memory-backed emptyDir there.",
    ),
    _nccl(
        "Two workers use the same GPU",
        "NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1a000",
        ("Duplicate GPU detected",),
        "NCCL needs a GPU for each rank, and logical devices on one GPU do not count.",
        "give each process its own GPUs with CUDA_VISIBLE_DEVICES, or choose RING.",
    ),
    _nccl(
        "NCCL could not use InfiniBand",
        "NCCL WARN Call to ibv_create_qp failed",
        (r"NCCL WARN.{0,60}(?:Call to ibv_\w+|[Gg]ot completion .{0,80}error)",),
        "At start-up, the process usually may not lock enough memory, a limit that containers and "
        "schedulers set. Later on, a link or the worker at its other end has failed.",
        "raise the limit with `ulimit -l unlimited` or --ulimit memlock=-1. NCCL_IB_DISABLE=1 "
        "rules InfiniBand out.",
    ),
    _nccl(
        "NCCL could not use the network",
        "NCCL WARN socketStartConnect: Connect to 172.17.0.1<40123> failed : No route to host",
        (
            r"NCCL WARN.{0,60}(?:[Cc]onnect to \S+ failed|no socket interface found)",
            r"NCCL WARN.{0,60}Call to connect ",
        ),
        "NCCL opens connections of its own, on any port, and may pick an interface that the other "
        "machines can't reach.",
        "set NCCL_SOCKET_IFNAME to the right interface, and open all ports between the workers.",
    ),
    KnownError(
        "NCCL's connection to another worker closed",
        Symptom.LOCAL,
        Sort.CONSEQUENCE,
        "NCCL: remote process exited or there was a network error",
        (
            "remote process exited or there was a network error",
            r"NCCL WARN.{0,80}Connection (?:closed by remote|reset by) peer",
        ),
        "NCCL can't tell whether the other process ended or the network failed.",
        f"read the end of the other workers' logs. {_DEBUG}",
        is_from_a_collective=True,
    ),
    _nccl(
        "A CUDA call failed inside NCCL",
        "Error invoking NCCL: unhandled cuda error",
        (rf"{_NCCL}unhandled cuda error", "NCCL WARN Cuda failure"),
        "The fault is on this machine. Often TensorFlow has taken all of the GPU's memory and left "
        "NCCL none, or the driver is older than CUDA needs.",
        "try TF_FORCE_GPU_ALLOW_GROWTH=true, and check the driver with nvidia-smi.",
    ),
    _nccl(
        "A system call failed inside NCCL",
        "NCCL: unhandled system error. Set NCCL_DEBUG=WARN for detail.",
        (rf"{_NCCL}unhandled system error",),
        "The usual reasons are a small /dev/shm in a container, and a network interface that the "
        "other machines can't reach.",
        "try --shm-size=1g, and set NCCL_SOCKET_IFNAME.",
    ),
    _nccl(
        "NCCL failed",
        "NCCL: invalid usage. Set NCCL_DEBUG=WARN for detail.",
        (
            "Error invoking NCCL",
            "Set NCCL_DEBUG=WARN for detail",
            r"NCCL: (?:invalid (?:usage|argument)|internal error)",
            r"NCCL operation .{0,200}? failed",
        ),
        "TensorFlow passes on only NCCL's error code, and NCCL logs the reason itself.",
        "to rule NCCL out, choose the RING implementation.",
    ),
    KnownError(
        "A collective's tensor is over gRPC's limit of 2 GB",
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        "tensorflow.RecvBufRespExtra exceeded maximum protobuf size of 2GB: 5000000000",
        (
            rf"RecvBuf\w+ exceeded maximum protobuf size of \dGB: {NUMBER}",
            r"RecvBuf\w+ exceeded maximum protobuf size",
        ),
        "By default all gradients travel as one tensor. The other workers then seem to be down.",
        "pass CommunicationOptions(bytes_per_pack=50 * 2**20) to the strategy or the all-reduce, "
        "or use NCCL. Split any single variable that is this large.",
        decoding.too_large,
        is_from_a_collective=True,
    ),
    KnownError(
        "A graph or a tensor is over protobuf's limit of 2 GB",
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        "tensorflow.GraphDef exceeded maximum protobuf size of 2GB",
        (
            "exceeded maximum protobuf size",
            r"exceeds maximum protobuf size of \dGB",
            r"Error parsing message with type 'tensorflow\.(?:Meta)?GraphDef'",
            r"GraphDef cannot be larger than",
            "Cannot create a tensor proto whose content is larger than",
            r"Cannot encode a Tensor that exceeds the \dGB",
        ),
        "A graph holds its constants once for each replica, and a dataset holds the arrays that "
        "it was made from. A parameter server sends each variable as one message. A damaged "
        "model file fails to parse in the same words.",
        "keep large arrays out of the graph: read them from files, or hold them in variables. "
        "Split large variables with a variable_partitioner.",
    ),
    KnownError(
        "A device ran out of memory",
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        "OOM when allocating tensor with shape[64,512,512] and type float",
        (
            "OOM when allocating",
            "Out of memory while trying to allocate",
            "ResourceExhaustedError.{0,200}failed to allocate memory",
            "CUDA_ERROR_OUT_OF_MEMORY",
        ),
        "Every replica holds the whole model and its part of the batch. A process takes all of "
        "each GPU that it sees, so two workers on one machine can starve each other.",
        "lower the batch size, and give each process its own GPUs with CUDA_VISIBLE_DEVICES.",
    ),
    KnownError(
        "A process was killed",
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        "Reason: OOMKilled",
        (
            "OOMKilled",
            r"oom[-_]kill",
            "Out of memory: Kill",
            r"^Killed\s*$",
            r"line \d+: +\d+ Killed",
            "killed due to the node running low on memory",
        ),
        "SIGKILL leaves no traceback. It most often comes from the host's or the container's "
        "memory limit.",
        "check dmesg or the pod's status. Raise the limit, or shrink cache() and shuffle buffers.",
    ),
    KnownError(
        "The scheduler stopped a task",
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        "CANCELLED AT 2025-01-01T10:00:00 DUE TO TIME LIMIT",
        ("DUE TO (?:TIME LIMIT|PREEMPTION|NODE FAILURE)", "The node was low on resource"),
        "It reached its time limit, or lost its machine.",
        "restart all workers together from a checkpoint.",
    ),
    KnownError(
        "A process crashed",
        Symptom.LOCAL,
        Sort.OTHER_FAILURE,
        "Fatal Python error: Segmentation fault",
        ("Segmentation fault", "Bus error", "Illegal instruction"),
        "The crash was in native code, so Python printed no exception.",
        "PYTHONFAULTHANDLER=1 prints the line that it crashed at.",
    ),
)
