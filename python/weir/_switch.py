"""WEIR_DISABLE, which makes every adapter leave its framework alone."""

import os

from weir._errors import InvalidOptionError

_ON = ("1", "true", "on", "yes")
_OFF = ("", "0", "false", "off", "no")


def disabled() -> bool:
    value = os.environ.get("WEIR_DISABLE", "")
    word = value.strip().lower()
    if word not in _ON + _OFF:
        raise InvalidOptionError(
            f"WEIR_DISABLE cannot be {value!r}; it takes 1, true, on or yes; or 0, false, off or no"
        )
    return word in _ON
