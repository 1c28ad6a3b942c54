"""Errors that a check for NaN raises."""

import re

# check_numerics, enable_check_numerics and assert_all_finite, and how people word their own.
_WORDS = re.compile(r"\b(nan|inf|infinite|infinity|(non-?|not )finite)\b", re.IGNORECASE)


def is_about_nan(error_type: str, message: str) -> bool:
    return error_type in ("FloatingPointError", "NanLossDuringTrainingError") or bool(
        _WORDS.search(message)
    )
