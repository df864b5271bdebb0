"""Queries to a MediaWiki Action API, with time-outs, retries and a disk cache."""

import logging
import math
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
import tenacity
from pydantic import BaseModel, Field
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from robust_rag.errors import InputError, WikipediaError
from robust_rag.journal import Journal, digest
from robust_rag.retrieval.hits import check_count
from robust_rag.retrieval.text import one_line

log = logging.getLogger(__name__)

LONGEST_WAIT = 60.0
_MOST_CONTINUATIONS = 25
_BUSY_STATUSES = frozenset({429, 500, 502, 503, 504})
_BUSY_CODES = frozenset(
    {"maxlag", "ratelimited", "cirrussearch-too-busy-error", "cirrussearch-backend-error"}
)
_BACK_OFF = tenacity.wait_exponential(max=LONGEST_WAIT)


class Page(BaseModel):
    title: str = ""
    extract: str | None = None
    fullurl: str | None = None
    missing: str | None = None
    pageprops: dict[str, Any] = {}


class Query(BaseModel):
    search: list[Page] = []
    pages: dict[str, Page] = {}


class _Reply(BaseModel):
    query: Query
    more: dict[str, str | int] = Field({}, alias="continue")


class _Busy(Exception):
    """A failure that may pass, and the seconds that the server asks us to wait."""

    def __init__(self, cause: str, response: requests.Response | None = None) -> None:
        super().__init__(cause)
        self.seconds = 0.0
        if response is not None:
            with suppress(InvalidHeader):
                self.seconds = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))


class Client:
    """The arguments are those of `Wikipedia`, which says what each means."""

    def __init__(
        self, url: str, contact: str, cache: Path, cache_days: float, timeout: float, retries: int
    ) -> None:
        _check_url(url)
        check_count("retries", retries, least=0)
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InputError(f"timeout is {timeout!r}; use a number of seconds above 0.")
        if not (isinstance(cache_days, int | float) and cache_days >= 0):
            raise InputError(f"cache_days is {cache_days!r}; use a number from 0.")
        self.url = url
        self._cache, self._max_age = cache, cache_days * 86_400
        self._timeout, self._retries = timeout, retries
        escaped = quote(contact.strip(), safe=" @:/+?=&#%,;<>")  # a header is one line of ASCII
        self._headers = {"User-Agent": f"robust-rag/{version('robust-rag')} ({escaped})"}

    def query(self, **params: str | int) -> Iterator[Query]:
        """A query's reply in its parts, each fetched only when it is wanted."""
        params = {"action": "query", "format": "json", "maxlag": 5, **params}
        more: Mapping[str, str | int] = {}
        for _ in range(_MOST_CONTINUATIONS):
            reply = self._cached({**params, **more})
            yield reply.query
            if not (more := reply.more):
                return
        raise self._error(f"did not finish its reply in {_MOST_CONTINUATIONS} parts")

    def _cached(self, params: dict[str, str | int]) -> _Reply:
        if not self._max_age:
            return self._retried(params)
        key = digest(self.url, params)
        with self._journal() as journal:
            entry = journal.get(key)
            if entry and 0 <= time.time() - entry["time"] < self._max_age:
                return _Reply.model_validate(entry["reply"])
            reply = self._retried(params)
            journal.put(key, {"time": time.time(), "reply": reply.model_dump(by_alias=True)})
        return reply

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        try:
            self._cache.parent.mkdir(parents=True, exist_ok=True)
            self._cache.touch(mode=0o600)  # it shows what was asked about
            with Journal(self._cache) as journal:
                yield journal
        except (sqlite3.Error, OSError) as error:
            raise WikipediaError(
                f"Cannot use the cache {one_line(self._cache)} ({one_line(error)}). "
                "Delete it, or turn the cache off."
            ) from error

    def _retried(self, params: dict[str, str | int]) -> _Reply:
        # urllib3's own retries cannot serve: `maxlag` comes as HTTP 200.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Busy),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=self._wait,
            reraise=True,
        )
        try:
            return retrying(self._get, params)
        except _Busy as error:
            raise self._error(f"{error} (tries: {self._retries + 1})") from error

    def _wait(self, state: tenacity.RetryCallState) -> float:
        busy = state.outcome and state.outcome.exception()
        assert isinstance(busy, _Busy)
        if busy.seconds > LONGEST_WAIT:
            raise self._error(f"{busy}, and asks for a wait of {busy.seconds:.0f} seconds")
        seconds = max(busy.seconds, _BACK_OFF(state))
        if state.attempt_number <= self._retries:
            log.info("Wikipedia %s; trying again in %.0f s.", one_line(busy), seconds)
        return seconds

    def _get(self, params: dict[str, str | int]) -> _Reply:
        try:
            response = requests.get(
                self.url,
                params,
                headers=self._headers,
                timeout=self._timeout,
                allow_redirects=False,  # the question and the contact go to this address alone
                auth=lambda request: request,  # or requests would send the login in ~/.netrc
            )
        except requests.exceptions.SSLError as error:
            raise self._error("failed the TLS check; see REQUESTS_CA_BUNDLE") from error
        except requests.Timeout as error:
            raise _Busy(f"did not answer within {self._timeout:g} s") from error
        except requests.RequestException as error:  # its text would repeat the whole query
            raise _Busy(f"cannot be reached: {type(error).__name__}") from error
        status = response.status_code
        if status in _BUSY_STATUSES:
            raise _Busy(f"answered HTTP {status}", response)
        if status == 403:
            raise self._error("refused the request (HTTP 403); is the contact your own address?")
        if response.is_redirect:
            raise self._error(f"has moved to {response.headers['Location'].partition('?')[0]}")
        if status != 200:
            raise self._error(f"answered HTTP {status}")
        try:
            body = response.json()
            if "error" not in body:
                return _Reply.model_validate(body)
            code, info = str(body["error"]["code"]), body["error"].get("info", "")
        except (ValueError, KeyError, TypeError) as error:
            raise self._error("did not answer as a MediaWiki api.php does") from error
        if code in _BUSY_CODES:
            raise _Busy(f"is busy: {code}", response)
        raise self._error(f"answered with the error {code}: {info!s:.200}")

    def _error(self, what: str) -> WikipediaError:
        return WikipediaError(one_line(f"{self.url} {what.rstrip('.')}."))


def _check_url(url: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.username is not None:
            raise InputError("The wiki's address holds a login, which is not supported.")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    raise InputError(f"The wiki's address is {url!r}; use one like https://HOST/w/api.php.")
