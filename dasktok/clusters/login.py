"""The dashboard's login. As in Jupyter, the printed address holds a token, and a browser keeps it as a cookie."""

import hmac
import secrets
from typing import Any
from urllib.parse import urlencode, urlsplit

from tornado import httputil, web


def require_token(server: Any) -> str:
    """Make a Tornado server refuse every request that lacks a new token, and return that token."""
    token = secrets.token_hex(24)
    server.request_callback = _Gate(server.request_callback, token, cookie=f"dasktok-{server.port}")
    return token


class _Gate(web.Application):
    """Stands before the whole application, so that it also covers websockets and routes that are added later."""

    def __init__(self, application: web.Application, token: str, cookie: str) -> None:
        super().__init__(log_function=lambda _: None)  # a logged address would hold the token
        self._application, self._token, self._cookie = application, token, cookie

    def find_handler(self, request: httputil.HTTPServerRequest, **arguments: Any) -> Any:
        if any(map(self._is_token, request.query_arguments.get("token", ()))):
            if "text/html" in request.headers.get("Accept", ""):  # a browser, where a script would keep no cookie
                return self.get_handler_delegate(request, _LogIn, {"cookie": f"{self._cookie}={self._token}"})
        elif not self._has_cookie(request):
            return self.get_handler_delegate(request, _Refuse)
        return self._application.find_handler(request, **arguments)

    def _is_token(self, given: bytes) -> bool:
        return hmac.compare_digest(given, self._token.encode())

    def _has_cookie(self, request: httputil.HTTPServerRequest) -> bool:
        """A browser also sends the cookie for a page on another port of this host, which may be another user's."""
        origin, cookie = request.headers.get("Origin"), request.cookies.get(self._cookie)
        if origin and urlsplit(origin).netloc not in (request.host, request.headers.get("X-Forwarded-Host")):
            return False
        return cookie is not None and self._is_token(cookie.value.encode())


class _LogIn(web.RequestHandler):
    """Sets the cookie, and takes the token out of the address bar."""

    def initialize(self, cookie: str) -> None:
        self._cookie = cookie

    def get(self) -> None:
        # A cookie with no path and a relative address both work behind a proxy that adds a prefix.
        self.set_header("Set-Cookie", f"{self._cookie}; HttpOnly; SameSite=Lax")
        others = {name: values for name, values in self.request.query_arguments.items() if name != "token"}
        self.redirect(f"./{self.request.path.rpartition('/')[2]}?{urlencode(others, doseq=True)}".removesuffix("?"))


class _Refuse(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("This dashboard needs its token. Open the whole address that the run printed, with its ?token=.")
