"""Turns what scripts print into bounded, readable text with no secret in it."""

import codecs
import re
from collections.abc import Callable, Collection, Mapping

from reconvene.domain.limits import LAST_WORDS_CHARS, OUTPUT_TAIL_BYTES
from reconvene.domain.values import overlap, without_colours
from reconvene.domain.work import MASK, TRUNCATED

SHORTEST_PIECE = 4
"""Lines and quoted stretches of a secret are masked on their own if they have this many characters."""
SHORTEST_TELLING_LINE = 8
LAST_WORDS_LINES = 3
WITHHELD = "withheld, since it may hold a secret output that the step had not given yet"
SECRET_IN_OUTPUT = "an output holds a secret, and outputs are kept in the log in clear"


class Masker:
    def __init__(
        self, secrets: Collection[str], former: Collection[str] = (), withholds: bool = False
    ) -> None:
        """`former` secrets are masked too, but an output may hold one. It `withholds` while one is unknown."""
        self.withholds = withholds
        pieces = set()
        for secret in filter(None, {*secrets, *former}):
            # A shell that traces its commands breaks a value up at its quotes, and may escape the rest.
            parts = [*secret.splitlines(), *re.split(r"""['"\\\r\n\t]|[^\0-\x7f]""", secret), secret.strip()]
            pieces |= {secret, *(part for part in parts if len(part) >= SHORTEST_PIECE)}
        self._pieces = sorted(pieces, key=lambda piece: (-len(piece), piece))
        self._pattern = re.compile("|".join(map(re.escape, self._pieces))) if pieces else None
        lines = [line.strip() for secret in secrets for line in secret.splitlines()]
        self._telling = [secret.strip() for secret in secrets if secret.strip()]
        self._telling += [line for line in lines if len(line) >= SHORTEST_TELLING_LINE]

    def __call__(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def reveals(self, outputs: Mapping[str, str]) -> bool:
        """Outputs cannot be masked, since later steps rely on them; so those with a secret are refused."""
        text = "\n".join(f"{name}={value}" for name, value in outputs.items())
        return any(secret in text for secret in self._telling)

    def unfinished(self, text: str) -> int:
        """How many characters at the end of `text` may be the start of a secret."""
        return max((overlap(text, piece) for piece in self._pieces), default=0)

    def contains(self, text: str) -> bool:
        """Whether all of `text` may come from the middle of a secret."""
        return any(text in piece for piece in self._pieces)

    def after_cut(self, text: str) -> str:
        """Masked text that was cut out of something longer, and so may begin inside a secret."""
        skip = max((overlap(text[: len(piece)][::-1], piece[::-1]) for piece in self._pieces), default=0)
        return self(text[skip:])


NO_SECRETS = Masker(())


class Transcript:
    """The end of an attempt's output. `end` counts every character that has been part of it."""

    def __init__(self, mask: Masker, text: str = "", end: int = 0) -> None:
        self.mask, self._text, self.end = mask, text, end
        self.on_growth: Callable[[], None] | None = None
        self.begin()

    def begin(self) -> None:
        """Start on the output of another script."""
        self._read, self._held, self._cut = 0, "", False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take(self, total: int, tail: bytes, final: bool = False) -> None:
        """Add what is new in `tail`, the last bytes of the `total` that the script has printed."""
        if self.mask.withholds:
            if final and total:
                self.remark(f"{total:,} bytes of output {WITHHELD}")
            return
        new, self._read = total - self._read, total
        if new > len(tail):
            self._decoder.reset()
            self._held, self._cut = "", True
            self._add(f"\n[{new - len(tail):,} bytes of output left out]\n")
            text = self._decoder.decode(tail.lstrip(bytes(range(0x80, 0xC0))), final)
        else:
            text = self._held + self._decoder.decode(tail[len(tail) - max(new, 0) :], final)
        if self._cut and self.mask.contains(text):
            self._held = text
            return
        whole, self._cut = self.mask.after_cut(text) if self._cut else self.mask(text), False
        keep = 0 if final else self.mask.unfinished(whole)
        self._held = whole[len(whole) - keep :]
        self._add(whole[: len(whole) - keep])

    def remark(self, text: str) -> None:
        """Add a line of the agent's own."""
        self._add("\n" * (self._text[-1:] not in ("", "\n")) + f"[{self.mask(text)}]\n")

    def _add(self, text: str) -> None:
        self._text = (self._text + text.replace("\0", "\ufffd"))[-OUTPUT_TAIL_BYTES:]
        self.end += len(text)
        if text and self.on_growth:
            self.on_growth()

    @property
    def text(self) -> str:
        """At most `OUTPUT_TAIL_BYTES`, with a first line that says so if there was more."""
        data = self._text.encode()
        if len(data) <= OUTPUT_TAIL_BYTES and self.end == len(self._text):
            return self._text
        return TRUNCATED + data[len(TRUNCATED) - OUTPUT_TAIL_BYTES :].decode(errors="ignore")


def readable(mask: Masker, total: int, tail: bytes) -> str:
    """The last of `total` bytes, as masked text."""
    transcript = Transcript(mask)
    transcript.take(total, tail, final=True)
    return transcript.text


def with_last_words(sentence: str, output: str) -> str:
    """The sentence, followed on its line by the last few lines of masked `output`."""
    lines = [line.strip() for line in without_colours(output).splitlines() if line.strip()]
    words = " | ".join(lines[-LAST_WORDS_LINES:])
    if len(words) > LAST_WORDS_CHARS:
        words = "..." + words[3 - LAST_WORDS_CHARS :]
    return f"{sentence}: {words}" if words else sentence
