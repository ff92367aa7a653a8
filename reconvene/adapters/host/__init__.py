"""The agent's ports on a real Linux machine."""

from reconvene.adapters.host.opening import open_host, stop_everything

__all__ = ["open_host", "stop_everything"]
