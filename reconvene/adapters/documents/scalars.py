"""What a piece of typed text means as a variable, a truth value, a count, a duration or a mode."""

import re

from reconvene.domain.errors import InputError

INTEGER = r"0|-?[1-9][0-9]{0,18}"
COUNT = r"([-+]?[0-9]{1,18})(?:\.0+)?"
PERCENT = r"[0-9]{1,9}(?:\.[0-9]{1,9})? ?%"
MODE = r"(?:0o|0)?([0-7]{1,4})"
TRUTH = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)

_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})"
DURATION = rf"{_NUMBER}|(?:{_NUMBER} *[A-Za-z]+ *){{1,6}}"
_MILLISECONDS = {
    spelling: size
    for size, spellings in {
        1: "ms msec millisecond milliseconds",
        1_000: "s sec secs second seconds",
        60_000: "m min mins minute minutes",
        3_600_000: "h hr hrs hour hours",
        86_400_000: "d day days",
        604_800_000: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_is_integer = re.compile(INTEGER).fullmatch


def scalar(text: str) -> str | int | bool:
    """A 64-bit integer or a boolean if it prints back as `text`, and otherwise `text` itself."""
    if text in ("true", "false"):
        return text == "true"
    if _is_integer(text) and -(2**63) <= (number := int(text)) < 2**63:
        return number
    return text


def duration(text: str) -> float:
    """The seconds in `90s`, `1h30m`, `500ms` and the like. A bare number is seconds."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        return float(typed)
    if re.fullmatch(DURATION, typed):
        parts = re.findall(rf"({_NUMBER}) *([a-z]+)", typed)
        if all(unit in _MILLISECONDS for _, unit in parts):
            return sum(float(number) * _MILLISECONDS[unit] for number, unit in parts) / 1000
    raise _not(text, "a duration such as 90s, 10m, 1h30m, 500ms or 1d")


def truth(text: str) -> bool:
    if text.lower() not in TRUTH:
        raise _not(text, "true or false")
    return TRUTH[text.lower()]


def count(text: str) -> int:
    if not (match := re.fullmatch(COUNT, text)):
        raise _not(text, "a whole number")
    return int(match[1])


def amount(text: str) -> int | str:
    if re.fullmatch(COUNT, text):
        return count(text)
    if not re.fullmatch(PERCENT, text):
        raise _not(text, "a number of nodes, or a percentage such as 10%")
    return text.replace(" ", "")


def mode(text: str) -> int:
    if not (match := re.fullmatch(MODE, text)):
        raise _not(text, "an octal mode such as 644 or 0755")
    return int(match[1], 8)


def quoted(text: str) -> str:
    """Enough of `text` to recognise it in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _not(text: str, wanted: str) -> InputError:
    return InputError(f"expected {wanted}, not {quoted(text) if text else 'an empty value'}")
