"""A step's outputs as expressions see them."""

from collections.abc import Collection, Mapping

from reconvene.domain.work import is_sealed, sealed_parts
from reconvene.projections.render.sandbox import Secret


class Outputs(dict[str, str]):
    """The plain ones. Of the `secret` ones, only those in `named` can be reached, and only by name."""

    def __init__(
        self, stored: Mapping[str, str], secret: Collection[str], named: Collection[str] = ()
    ) -> None:
        super().__init__(
            {name: text for name, text in stored.items() if not (name in secret or is_sealed(text))}
        )
        self.secrets = {
            name: sealed_parts(stored[name])[1]
            for name in secret
            if name in named and is_sealed(stored.get(name, ""))
        }
        """The name of the secret that holds each."""

    def __missing__(self, name: str) -> str:
        return Secret(self.secrets[name])
