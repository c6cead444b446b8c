"""The Hugging Face hub. Its API lists files; their bytes come by plain requests, which are rationed far less."""

import re
from collections.abc import Iterator
from urllib.parse import quote

import requests
from huggingface_hub import HfApi, constants

from dasktok.errors import StoreError
from dasktok.stores.access import Settings, hub_login
from dasktok.stores.base import Denied, Missing
from dasktok.stores.generic import Generic, ask
from dasktok.stores.http_client import HttpClient, Response, range_header
from dasktok.stores.retries import RateLimited, Transient

_PINNED = re.compile(r"hf://(?P<repository>[^@]+)@(?P<commit>[0-9a-f]{40})(/(?P<path>.*))?", re.DOTALL)


class Hub(Generic):
    def __init__(self, scheme: str, settings: Settings) -> None:
        self._endpoint = settings.get("HF_ENDPOINT", constants.ENDPOINT).rstrip("/")
        self._token = settings.get("HF_TOKEN") or hub_login().get("HF_TOKEN")
        self._client = _HubClient()
        super().__init__(scheme, endpoint=self._endpoint, token=self._token)

    def pinned(self, url: str) -> str:
        require_online(url)
        if _PINNED.fullmatch(url) or url.startswith("hf://buckets/"):
            return url
        try:
            place = ask(f"look up {url}", lambda: self.fs.resolve_path(url))
        except Missing:
            return url
        api = HfApi(self._endpoint, self._token)
        info = ask(
            f"look up {url}", lambda: api.repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision)
        )
        kind = constants.REPO_TYPES_URL_PREFIXES.get(place.repo_type, "")
        return f"hf://{kind}{place.repo_id}@{info.sha}/{place.path_in_repo}".rstrip("/")

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        if not (file := _PINNED.fullmatch(url)):
            return super()._fetch(url, start, stop, chunk)
        address = f"{self._endpoint}/{file['repository']}/resolve/{file['commit']}/{quote(file['path'] or '')}"
        what, headers = f"read {url}", {"Accept-Encoding": "identity", **range_header(start, stop)}
        response = self._client.send(what, "GET", address, headers=headers, auth=self._sign, stream=True)
        if (status := response.status_code) in (200, 206, 416):
            return self._client.body(what, response, start, stop, chunk)
        response.close()
        if status == 404:
            raise Missing(f"Cannot {what}: it does not exist.")
        if status in (401, 403):
            raise Denied(
                f"Cannot {what}: it is gated or private. Ask for access on its page, then log in with `hf auth login`."
            )
        raise StoreError(f"Cannot {what}: the hub answered {status}.")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # `requests` drops this header when the hub redirects to another host, as it does for big files.
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token.strip()}"
        return request


class _HubClient(HttpClient):
    def refusal(self, response: Response) -> Transient:
        return RateLimited(response.headers) if response.status_code == 429 else super().refusal(response)


def require_online(what: str) -> None:
    if constants.HF_HUB_OFFLINE:
        raise StoreError(
            f"--input {what} is neither on this machine nor staged, and HF_HUB_OFFLINE is set. Where there is a "
            "network, run `dasktok stage` with the same flags and without that variable."
        )
