"""The Hugging Face hub. Its API lists files; their bytes come by plain requests, which are rationed far less."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from huggingface_hub import HfApi, HfFileSystem, constants
from yarl import URL

from dasktok.errors import StoreError
from dasktok.stores.access import Settings
from dasktok.stores.failures import Denied, Missing
from dasktok.stores.retries import RateLimited
from dasktok.stores.web import ReadOnly, Web

_PINNED = re.compile(r"hf://(?P<repository>[^@]+)@(?P<commit>[0-9a-f]{40})(/(?P<path>.*))?", re.DOTALL)


class Hub(ReadOnly):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        named = {name.removeprefix("HF_").lower(): value for name, value in settings.variables.items()}
        options = {"endpoint": constants.ENDPOINT, **settings.configured, **named, **settings.given}
        self.endpoint, self.token = options["endpoint"].rstrip("/"), options.get("token")
        self._downloads = _Downloads(self.endpoint, self.token, settings.withheld)

    def _connect(self, signed: bool) -> Any:
        return HfFileSystem(endpoint=self.endpoint, token=self.token)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        if isinstance(error, FileNotFoundError) and not RateLimited.behind(error):
            return Missing(f"Cannot {what}: it does not exist.")
        return RateLimited.behind(error) or super()._failure(what, url, error)

    def pinned(self, url: str) -> str:
        require_online(url)
        if _PINNED.fullmatch(url) or url.startswith("hf://buckets/"):
            return url
        try:
            place = self._ask("look up", url, lambda fs: fs.resolve_path(url))
        except Missing:
            return url
        api, which = HfApi(self.endpoint, self.token), {"repo_type": place.repo_type, "revision": place.revision}
        info = self._ask("look up", url, lambda _: api.repo_info(place.repo_id, **which))
        kind = constants.REPO_TYPES_URL_PREFIXES.get(place.repo_type, "")
        return f"hf://{kind}{place.repo_id}@{info.sha}/{place.path_in_repo}".rstrip("/")

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        return (self._downloads._fetch if _PINNED.fullmatch(url) else super()._fetch)(url, start, stop, chunk)


class _Downloads(Web):
    """The hub redirects a big file to a host that rations nothing. Later ranges go straight there."""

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
    if constants.HF_HUB_OFFLINE:
        raise StoreError(
            f"--input {what} is neither on this machine nor staged, and HF_HUB_OFFLINE is set. Where there is a "
            "network, run `dasktok stage` with the same flags and without that variable."
        )
