"""Read-only stores: web servers and the Hugging Face hub. An address may hold a secret, so messages redact it."""

import contextlib
import logging
import os
import re
import ssl
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

import aiohttp
import certifi
from fsspec.asyn import get_loop, sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from dasktok.errors import StoreError
from dasktok.stores.access import Settings, redacted
from dasktok.stores.base import CHUNK, Entry, Store
from dasktok.stores.failures import Denied, Missing, RateLimited, Transient, retrying

log = logging.getLogger(__name__)

TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=120)
_PINNED = re.compile(r"hf://(?P<repository>[^@]+)@(?P<commit>[0-9a-f]{40})(/(?P<path>.*))?", re.DOTALL)


class ReadOnly(Store):
    def _store(self, url: str, data: bytes | bytearray) -> None:
        advice = "Choose another --output-prefix."
        raise StoreError(f"Cannot write {redacted(url)}: {self.scheme}:// can only be read. {advice}")


class Web(ReadOnly):
    """A web server. fsspec's `cat_file` does not check that it got the range it asked for, so this class does."""

    _denial_advice = "If the address is signed, get a fresh one."

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._counted: dict[tuple[str, str], int] = {}  # sizes that took a download to learn, by address and version
        self._without_ranges: set[str] = set()

    def _connect(self, signed: bool) -> Any:
        options = {"encoded": True, **self._settings.options}  # encoding an address again would spoil its signature
        session = {"timeout": TIMEOUT, "requote_redirect_url": False, **options.pop("client_kwargs", {})}
        return HTTPFileSystem(client_kwargs=session_options() | session, skip_instance_cache=True, **options)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        if isinstance(error, aiohttp.InvalidURL | aiohttp.TooManyRedirects | aiohttp.RedirectClientError | TypeError):
            return StoreError(f"Cannot {what}: {type(error).__name__}. Check the address and its storage_options.")
        return super()._failure(what, url, error)

    def stat(self, url: str) -> Entry | None:
        with contextlib.suppress(Missing):
            return retrying(f"look up {redacted(url)}", lambda: self._describe(url))
        return None

    def _describe(self, url: str) -> Entry:
        response = self._get(url, {"Range": "bytes=0-0"})  # not a HEAD: a signed address is good for GET alone
        get_loop().call_soon_threadsafe(response.release)
        version = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        if (size := 0 if response.status == 416 else _sent_range(response)[1]) is None:
            if not version or (url, version) not in self._counted:
                self._counted[url, version] = sum(map(len, self._fetch(url, 0, None, CHUNK)))
            size = self._counted[url, version]
        return Entry(url, size, version)

    def list(self, folder: str) -> Sequence[Entry]:
        return []

    def glob(self, pattern: str) -> Sequence[Entry]:
        raise StoreError(f"{redacted(pattern)} does not exist, and a web server cannot be listed. Name each file.")

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        response = self._get(url, {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {})
        if response.status == 416:
            return
        position, size = _sent_range(response)
        if position > start:
            raise StoreError(f"Cannot read {redacted(url)}: the server sent another range. Download it first.")
        if start - position > CHUNK and url not in self._without_ranges:
            self._without_ranges.add(url)
            log.warning("%s is served only from its start, which is slow. Download it first.", redacted(url))
        with self._explained("read", url):
            for data in body_chunks(response.content.read, response.release, chunk):
                if wanted := data[max(0, start - position) : None if stop is None else stop - position]:
                    yield wanted
                position += len(data)
                if stop is not None and position >= stop:
                    return
        if size is not None and position < size:
            raise Transient("the answer was cut short")

    def _get(self, url: str, headers: dict[str, str], address: str = "", **more: Any) -> aiohttp.ClientResponse:
        """Send one request and return once its headers arrive.

        If `address` is given, it is fetched in place of `url`.
        """

        async def send(fs: Any) -> aiohttp.ClientResponse:
            target = fs.encode_url(quote(address or url, safe="!#$%&'()*+,/:;=?@[]"))
            sent = {**fs.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
            arguments = {"method": "GET", **fs.kwargs, "headers": sent, **more}
            response = await (await fs.set_session()).request(url=target, **arguments)
            if response.status == 416:
                response.release()
            else:
                response.raise_for_status()
            return response

        return self._try("read", url, lambda fs: sync(fs.loop, send, fs))


def _sent_range(response: aiohttp.ClientResponse) -> tuple[int, int | None]:
    """Where the body begins in the file, and the file's size if the server tells it."""
    if response.status != 206:
        return 0, response.content_length
    span, _, size = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
    return int(span.partition("-")[0]), int(size) if size.isdigit() else None


def session_options() -> dict[str, Any]:
    """Options for aiohttp: no decompression, and the proxies and certificates that `requests` would use."""
    authorities = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or certifi.where()

    async def connector() -> aiohttp.TCPConnector:
        place = {"capath" if os.path.isdir(authorities) else "cafile": authorities}
        return aiohttp.TCPConnector(ssl=ssl.create_default_context(**place))  # type: ignore[arg-type]

    return {"auto_decompress": False, "trust_env": True, "connector": sync(get_loop(), connector)}


def body_chunks(read: Callable[[int], Awaitable[bytes]], close: Callable[[], Any], size: int) -> Iterator[bytes]:
    """Read a response's body in chunks. Each visit to fsspec's event loop brings a whole chunk."""

    async def take() -> bytes:
        blocks, left = [], size
        while left and (block := await read(left)):
            blocks.append(block)
            left -= len(block)
        return b"".join(blocks)

    try:
        while len(data := sync(get_loop(), take)) == size:
            yield data
        if data:
            yield data
    finally:
        get_loop().call_soon_threadsafe(close)


class Hub(ReadOnly):
    def __init__(self, settings: Settings) -> None:
        from huggingface_hub import constants  # only here, as the bucket stores import this module too

        super().__init__(settings)
        named = {name.removeprefix("HF_").lower(): value for name, value in settings.variables.items()}
        options = {"endpoint": constants.ENDPOINT, **settings.configured, **named, **settings.given}
        self.endpoint, self.token = options["endpoint"].rstrip("/"), options.get("token")
        self._downloads = _Downloads(self.endpoint, self.token, settings.withheld)

    def _connect(self, signed: bool) -> Any:
        from huggingface_hub import HfFileSystem

        return HfFileSystem(endpoint=self.endpoint, token=self.token)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        if isinstance(error, FileNotFoundError) and not RateLimited.behind(error):
            return Missing(f"Cannot {what}: it does not exist.")
        return RateLimited.behind(error) or super()._failure(what, url, error)

    def pinned(self, url: str) -> str:
        from huggingface_hub import HfApi, constants

        require_online(url)
        if _PINNED.fullmatch(url) or url.startswith("hf://buckets/"):
            return url
        try:
            place = self._ask("look up", url, lambda fs: fs.resolve_path(url))
        except Missing:
            return url
        api, which = (
            HfApi(self.endpoint, self.token),
            {"repo_type": place.repo_type, "revision": place.revision},
        )
        info = self._ask("look up", url, lambda _: api.repo_info(place.repo_id, **which))
        kind = constants.REPO_TYPES_URL_PREFIXES.get(place.repo_type, "")
        return f"hf://{kind}{place.repo_id}@{info.sha}/{place.path_in_repo}".rstrip("/")

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        return (self._downloads._fetch if _PINNED.fullmatch(url) else super()._fetch)(url, start, stop, chunk)


class _Downloads(Web):
    """Downloads from the hub. It redirects a big file to a host with no rate limit, and later ranges go there."""

    _denial_advice = "It is gated or private. Ask for access on its page, then log in with `hf auth login`."

    def __init__(self, endpoint: str, token: str | None, withheld: tuple[str, ...]) -> None:
        super().__init__(Settings("hf", given={"middlewares": [self._sign]}, withheld=withheld))
        self._endpoint, self._token = endpoint, token
        self._redirects: dict[str, str] = {}

    async def _sign(self, request: Any, send: Any) -> Any:
        if isinstance(self._token, str) and request.url.origin() == URL(self._endpoint).origin():
            request.headers["Authorization"] = f"Bearer {self._token.strip()}"
        return await send(request)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        return RateLimited.behind(error) or super()._failure(what, url, error)

    def _get(self, url: str, headers: dict[str, str], address: str = "", **more: Any) -> Any:
        file: Any = _PINNED.fullmatch(url)
        address = f"{self._endpoint}/{file['repository']}/resolve/{file['commit']}/{quote(file['path'] or '')}"
        if url in self._redirects:
            with contextlib.suppress(Denied, Missing):
                return super()._get(url, headers, self._redirects[url])
            # Its signature has expired, or covers one range alone. This asks for one that covers all.
            self._redirects[url] = str(super()._get(url, {}, address, method="HEAD").url)
            with contextlib.suppress(Denied, Missing):
                return super()._get(url, headers, self._redirects[url])
        if (response := super()._get(url, headers, address)).history:
            self._redirects[url] = str(response.url)
        return response


def require_online(what: str) -> None:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise StoreError(
            f"--input {what} is neither on this machine nor staged, and HF_HUB_OFFLINE is set. Where there is a "
            "network, run `dasktok stage` with the same flags and without that variable."
        )
