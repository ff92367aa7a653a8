"""The dashboard."""

from reconvene.adapters.web.standby import serve

__all__ = ["serve"]
