"""The loops and conditions around a source line.

They tell a rank that left a loop early from one that took a detour inside it, when the job died
before its next collective could. Indentation is enough, and far cheaper than parsing Keras.
"""

import re
from collections.abc import Sequence

from ..format.definitions import Block

_KEYWORD = re.compile(r"(?:async\s+)?(for|while|if|elif|else|except|case|def|class)\b")
_LEAVES = re.compile(r"(return|continue)\b")
_STRING_OR_COMMENT = re.compile(r"\"[^\"]*\"|'[^']*'|#.*")
_LONGEST_STATEMENT = 30
_LOOPS = ("for", "while")


def enclosing_blocks(lines: Sequence[str], number: int) -> tuple[Block, ...]:
    """Outermost first, within the function that holds line `number`."""
    own = lines[number - 1]
    blocks = [_block(lines, number, is_loop=True)] if _keyword(own) in _LOOPS else []
    depth = _indent(own)
    in_else = leaves = False
    for above in range(number - 1, 0, -1):
        line = lines[above - 1]
        code = line.strip()
        if not code or code[0] in "#)]}":
            continue
        indent, keyword = _indent(line), _keyword(line)
        if indent > depth:
            leaves = leaves or bool(_LEAVES.match(code))
            continue
        if indent < depth:
            if keyword in ("def", "class"):
                break
            depth, in_else = indent, keyword == "else"
            if keyword and not in_else:
                blocks.append(_block(lines, above, is_loop=keyword in _LOOPS))
        elif keyword in ("if", "elif") and (in_else or (leaves and depth)):
            prefix = "else of " if in_else else "past "
            blocks.append(_block(lines, above, is_loop=False, prefix=prefix))
            in_else = False
        leaves = False
        if depth == 0 and not in_else:
            break
    return tuple(reversed(blocks))


def statement_start(lines: Sequence[str], number: int) -> int:
    """The first line of the statement that line `number` is part of."""
    start, deepest, unclosed = number, 0, 0
    for above in range(min(number, len(lines) + 1) - 1, max(number - _LONGEST_STATEMENT, 0), -1):
        if _keyword(lines[above - 1]) in ("def", "class"):
            break
        code = _STRING_OR_COMMENT.sub("", lines[above - 1])
        unclosed += sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))
        if unclosed > deepest:
            start, deepest = above, unclosed
    return start


def _block(lines: Sequence[str], number: int, is_loop: bool, prefix: str = "") -> Block:
    header = lines[number - 1].strip()
    for line in lines[number : number + 4]:
        if header.count("(") <= header.count(")"):
            break
        header += " " + line.strip()
    return Block(number, prefix + header.split("  #")[0].rstrip(": ")[:160], is_loop)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _keyword(line: str) -> str:
    found = _KEYWORD.match(line.lstrip())
    return found[1] if found else ""
