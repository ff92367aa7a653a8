"""One request by HTTP's rules: logins, redirects and `Retry-After`. Imported only when it is needed."""

import re
import ssl
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse, IncompleteRead
from string import punctuation
from threading import Event
from typing import Any
from urllib.error import URLError
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit
from urllib.request import HTTPErrorProcessor, HTTPHandler, HTTPSHandler, Request, build_opener

SILENCE_SECONDS = 30.0
LONGEST_WAIT_SECONDS = 600
"""A server that asks for more patience than this fails the download."""
MOST_REDIRECTS = 20
MOST_INTERIM_ANSWERS = 100
_REDIRECTS = (301, 302, 303, 307, 308)
_PORTS = {"http": 80, "https": 443, "ftp": 21}


class FetchError(Exception):
    """Its words hold no login and no query. `wait` is the least pause before another try."""

    def __init__(self, why: object, *, final: bool = False, wait: float = 0.0) -> None:
        super().__init__(why)
        self.final, self.wait = final, wait


def request_for(url: str) -> Request:
    """A request with spaces and accents escaped, and with a password moved from the URL to a header."""
    parts = urlsplit(url)
    credentials, _, server = parts.netloc.rpartition("@")
    path, query = (quote(text, safe="%/:=&?~+!$,;'@()*[]") for text in (parts.path, parts.query))
    request = Request(parts._replace(netloc=server, path=path, query=query, fragment="").geturl())
    request.add_header("User-Agent", "reconvene")
    if credentials:
        user, _, password = credentials.partition(":")
        encoded = b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    return request


def shown(url: str) -> str:
    """Without its login and its query. Of a malformed URL, any part might be a password."""
    try:
        _origin(url)
        return request_for(url).full_url.partition("?")[0]
    except ValueError:
        raise ValueError("its url is not valid; in a password, write / ? # as %2F %3F %23") from None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    if not parts.scheme or (parts.scheme in _PORTS and not parts.hostname):
        raise ValueError("not a URL")
    return parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme)


@contextmanager
def source_faults() -> Iterator[None]:
    try:
        yield
    except URLError as error:
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            why = f"its certificate is not trusted: {error.reason.verify_message}"
            raise FetchError(why, final=True) from error
        raise FetchError(error.reason, final=isinstance(error.reason, str)) from error
    except IncompleteRead as error:
        raise FetchError("the connection closed before the end") from error
    except (OSError, HTTPException) as error:
        raise FetchError(str(error).strip()) from error


class Answer:
    """A response of any status. That of a `file:` or `ftp:` URL passes for a 200 without a length."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response
        self.status = response.status or 200
        self.read, self.close = response.read1, response.close
        self.source = ""
        """Words for where it came from, if that is another server than the one that was asked."""

    @property
    def to_come(self) -> int | None:
        return getattr(self._response, "length", None)

    def header(self, name: str) -> str:
        return self._response.headers.get(name, "").strip()

    def validator(self) -> str | None:
        """What `If-Range` may carry: a strong tag, or with no tag, a date too old to hide a second change."""
        if tag := self.header("ETag"):
            return tag if re.fullmatch(r'"[!#-~]*"', tag) else None
        modified, now = _time(self.header("Last-Modified")), _time(self.header("Date"))
        return self.header("Last-Modified") if modified and now and modified < now else None

    def wait(self) -> float:
        """What `Retry-After` asks for. A date is read by the server's own clock."""
        text = self.header("Retry-After")
        now = _time(self.header("Date")) or time.time()
        seconds = float(text) if text.isdecimal() else (_time(text) or now) - now
        if seconds > LONGEST_WAIT_SECONDS:
            why = f"{self._words()}, and it asks for a wait of {seconds:.0f}s, over {LONGEST_WAIT_SECONDS}s"
            raise FetchError(why, final=True)
        return max(seconds, 0)

    def refusal(self) -> FetchError:
        if self.status >= 500 or self.status in (408, 425, 429):
            return FetchError(self._words(), wait=self.wait())
        return FetchError(self._words(), final=True)

    def _words(self) -> str:
        return f"HTTP {self.status} {self._response.reason}{self.source}"


def _time(text: str) -> float | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None


class FinalResponse(HTTPResponse):
    """Passes over every interim answer, such as 103 Early Hints. Python's own knows only 100."""

    def begin(self) -> None:
        for _ in range(MOST_INTERIM_ANSWERS):
            super().begin()
            if not 102 <= self.status < 200:
                return
            self.headers = None  # type: ignore[assignment]  # which `begin` takes for "not read yet"


class _FinalResponses(HTTPHandler, HTTPSHandler):
    def do_open(self, http_class: Any, req: Request, **options: Any) -> HTTPResponse:
        kind: Any = type(http_class.__name__, (http_class,), {"response_class": FinalResponse})
        return super().do_open(kind, req, **options)


class _EveryStatus(HTTPErrorProcessor):
    def http_response(self, request: Request, response: HTTPResponse) -> HTTPResponse:
        return response

    https_response = http_response


def get(url: str, headers: Mapping[str, str], abandoned: Event) -> Answer:
    """The answer at the end of any redirects. A login goes only to the origin whose URL held it."""
    opener, first = build_opener(_FinalResponses, _EveryStatus), _origin(url)
    logins = {}
    for _ in range(MOST_REDIRECTS + 1):
        request, origin = request_for(url), _origin(url)
        url = request.full_url
        if login := request.get_header("Authorization"):
            logins[origin] = login
        if origin in logins:
            request.add_unredirected_header("Authorization", logins[origin])
        for name, value in headers.items():
            request.add_header(name, value)
        with source_faults():
            answer = Answer(opener.open(request, timeout=SILENCE_SECONDS))
        if origin != first:
            answer.source = f", after a redirect to {origin[0]}://{urlsplit(url).netloc}"
        if answer.status not in _REDIRECTS or not answer.header("Location"):
            return answer
        with closing(answer):
            url, wait = _redirected(url, answer.header("Location")), answer.wait()
        if abandoned.wait(wait):
            raise FetchError("it was abandoned", final=True)
    raise FetchError(f"it redirects more than {MOST_REDIRECTS} times", final=True)


def post(url: str, json: bytes) -> Answer:
    """The first answer, even if it is a redirect. What it raises may quote the URL."""
    request = request_for(url)
    request.add_header("Content-Type", "application/json")
    return Answer(build_opener(_FinalResponses, _EveryStatus).open(request, json, SILENCE_SECONDS))


def _redirected(url: str, location: str) -> str:
    try:
        url = urljoin(url, quote(location, safe=punctuation, encoding="iso-8859-1"))
        scheme = _origin(url)[0]
    except ValueError:
        raise FetchError("it redirects to a URL that is not valid", final=True) from None
    if scheme not in _PORTS:
        raise FetchError(f"it redirects to a {scheme}: URL", final=True)
    return url
