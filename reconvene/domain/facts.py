"""What a node says of its machine."""

from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict, replace

from reconvene.domain.limits import FACT_ADDRESSES, NAME_BYTES
from reconvene.domain.spec import Value

MEMORY_NOISE = 0.01
"""What a kernel keeps for itself differs from boot to boot, by less than this share."""

_Text = Annotated[str, Meta(max_length=NAME_BYTES, pattern=r"^[^\x00]*$")]
_Count = Annotated[int, Meta(ge=0, le=2**40)]


class Facts(Value, frozen=True):
    hostname: _Text = ""
    arch: _Text = ""
    os: _Text = ""
    os_version: _Text = ""
    addresses: Annotated[tuple[_Text, ...], Meta(max_length=FACT_ADDRESSES)] = ()
    cpus: _Count = 0
    memory_mb: _Count = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"addresses": list(self.addresses)}

    def steadied(self, known: "Facts | None") -> "Facts":
        """These facts, without what differs from the `known` ones only by noise."""
        if known and abs(self.memory_mb - known.memory_mb) < known.memory_mb * MEMORY_NOISE:
            return replace(self, memory_mb=known.memory_mb)
        return self


FACT_NAMES = Facts.__struct_fields__
