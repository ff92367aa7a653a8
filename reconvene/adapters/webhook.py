"""A receiver of notices at a URL. Any part of that URL may be a secret, so no error repeats a library's words."""

import html
import ssl
from contextlib import closing
from http.client import HTTPException
from urllib.error import URLError
from urllib.parse import urlsplit

import anyio
import msgspec

from reconvene.adapters.host.http import LONGEST_WAIT_SECONDS, FetchError, post, shown
from reconvene.domain.errors import InputError
from reconvene.domain.events import NoticeRaised
from reconvene.reconciler.ports.receiver import Refusal

ANSWER_SECONDS = 30.0


class Webhook:
    def __init__(self, url: str) -> None:
        self._url = url.strip()
        try:
            shown(self._url)
            is_http = urlsplit(self._url).scheme in ("http", "https")
        except ValueError:
            is_http = False
        if not is_http:
            raise InputError("the URL to notify must be a valid http:// or https:// URL")

    async def __call__(self, id: str, notice: NoticeRaised, /) -> Refusal | None:
        body = {
            "id": id,
            "kind": notice.notice,
            "stack": notice.stack,
            "revision": notice.revision,
            "time": notice.time,
            "text": html.escape(notice.text, quote=False),  # the three characters that Slack acts on
            "mrkdwn": False,
        }
        with anyio.move_on_after(ANSWER_SECONDS):
            return await anyio.to_thread.run_sync(
                self._send, msgspec.json.encode(body), abandon_on_cancel=True
            )
        return Refusal(f"no answer within {ANSWER_SECONDS:g} s")

    def _send(self, body: bytes) -> Refusal | None:
        try:
            with closing(post(self._url, body)) as answer:
                why = f"the receiver answered HTTP {answer.status}"
                return None if 200 <= answer.status < 300 else Refusal(why, answer.wait())
        except FetchError:
            return Refusal(why, LONGEST_WAIT_SECONDS)
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            plain = isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError) and cause.strerror
            return Refusal(f"the receiver cannot be reached ({plain or type(cause).__name__})")
