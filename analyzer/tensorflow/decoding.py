"""Turning the numbers in TensorFlow's error messages into sentences."""

import re

from .. import wording

# tensorflow/core/framework/collective.h and types.proto.
_OPS = ("all_reduce", "broadcast", "all_gather", "permute", "all_to_all", "reduce_scatter")
_DTYPES = (
    *("invalid", "float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64"),
    *("int64", "bool", "qint8", "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16"),
    *("complex128", "float16", "resource", "variant", "uint32", "uint64"),
)


def wrong_bytes(found: re.Match[str]) -> str:
    if not found.groups():
        return "A peer sent another number of bytes than this worker expected."
    sent, expected = int(found[1]), int(found[2])
    text = f"A peer sent {sent:,} bytes where this worker expected {expected:,}"
    if {sent, expected} == {4, 8}:
        text += ", such as one float32 against one int64 or two float32s"
    elif not sent % 4 and not expected % 4:
        text += f" ({sent // 4:,} against {expected // 4:,} values, if float32)"
    return text + ". An all-reduce sends its tensor in pieces, so the tensors may be larger."


def wrong_type(found: re.Match[str]) -> str:
    def name(op: int, dtype: int) -> str:
        op_name = _OPS[op] if op < len(_OPS) else f"collective type {op}"
        return f"{op_name} of {_DTYPES[dtype] if dtype < len(_DTYPES) else f'dtype {dtype}'}"

    instance, *codes = map(int, found.groups())
    if not codes:
        return f"At instance {instance}, two workers ran different ops or dtypes."
    text = (
        f"At instance {instance}, one worker ran {name(*codes[:2])} and another {name(*codes[2:])}."
    )
    if _OPS.index("broadcast") in codes[::2]:
        text += " A broadcast is the creation of a variable."
    return text


def wrong_shape(found: re.Match[str]) -> str:
    shapes = sorted(filter(None, found.group(2, 3)))
    which = f"{shapes[0]} and {shapes[1]}" if len(shapes) == 2 else "different shapes"
    return f"At instance {found[1]}, two workers sent tensors of {which}."


def wrong_group(found: re.Match[str]) -> str:
    rule = "The size is the number of workers times this worker's own devices."
    sizes = sorted(map(int, found.groups()))
    return f"One worker counts {sizes[0]} members and another {sizes[1]}. {rule}" if sizes else rule


def relayed(found: re.Match[str]) -> str:
    cause = re.sub(r"^[A-Za-z_ ]{3,20}: +", "", found[1].strip())
    return (
        "TensorFlow aborts all collectives when any op fails, and this line only relays that "
        f"failure: {wording.shorten(cause, 160) or 'see the lines after it'}"
    )
