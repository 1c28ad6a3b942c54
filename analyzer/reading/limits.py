"""What the reader refuses, so that bad input costs little time and memory."""

MOST_RANKS = 1_000_000
MOST_FILES = 100_000  # in one folder tree or archive
MOST_TRACE_BYTES = 2 * 2**30
MOST_RECORD_BYTES = 16 * 2**20
MOST_UNPACKED_BYTES = 32 * 2**30
MOST_UNPACKING_RATIO = 200  # past the allowance below; traces compress about 5 to 1
UNPACKING_ALLOWANCE = 32 * 2**20
DEEPEST_NESTING = 4
DEEPEST_STACK = 1000
