"""The TLS settings of a client."""

import os
import ssl


def client_context(ca: str | os.PathLike[str] | None) -> ssl.SSLContext:
    """Checks the server's chain, dates and name alike on every Python. Without `ca`, trusts the system's.

    From 3.13, Python also demands extensions that the usual `openssl req -x509` recipes leave out.
    """
    context = ssl.create_default_context(cafile=ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
