"""What a trace defines once and then refers to by id. The analyzer reads into the same types."""

import enum
from typing import NamedTuple


class Owner(enum.IntEnum):
    USER = 0
    LIBRARY = 1
    FRAMEWORK = 2


class Relation(enum.IntEnum):
    """Where a line stands to a loop or a condition."""

    INSIDE = 0
    ELSE = 1  # it runs when the condition does not hold
    PAST = 2  # it follows a statement that may return or continue


class Block(NamedTuple):
    """A loop or a condition that decides whether a line runs."""

    line: int
    source: str
    is_loop: bool
    relation: Relation = Relation.INSIDE


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str = ""
    owner: Owner = Owner.USER
    blocks: tuple[Block, ...] = ()


Stack = tuple[Frame, ...]  # outermost first


class Member(NamedTuple):
    name: str = ""
    variable: str = ""  # the keys of the broadcast that created it, which all ranks share
    shape: str = "?"


class Label(NamedTuple):
    purpose: str = ""  # create, read, update, gradients, sparse or values
    members: tuple[Member, ...] = ()


class Site(NamedTuple):
    """What stays the same each time one collective op runs."""

    op: str
    dtype: str
    item_bytes: int
    device: str
    reduction: str = ""
    stack: Stack = ()
    label: Label = Label()
    in_branch: bool = False
