"""What a running service cannot take up by a reload: its command, its environment and its account."""

from collections.abc import Mapping

from reconvene.domain.spec import Service
from reconvene.domain.values import digest, unpack
from reconvene.domain.work import SECRET_MARK, Work


def launch_of(service: Service, work: Work, inputs: Mapping[str, str], values: Mapping[str, str]) -> str:
    """A digest of those. `inputs` has the version of each secret, and `values` the text of the packed `work`."""
    texts = unpack(work.env, values).values() if work.secrets else ()
    secrets = {
        name: inputs.get(f"secrets.{name}") for text in texts for name in text.split(SECRET_MARK)[1::2]
    }
    return digest([service.command, service.unit, work.env, work.user, secrets], 16)
