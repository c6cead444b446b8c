"""The providers' rules that the emulators leave out."""

import json
import re
import threading
from urllib.parse import quote

from tests.support.proxy import Request, Response, Rules


class S3Rules(Rules):
    throttled = 503

    def error(self, status, code):
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        return Response(status, body.encode(), {"content-type": "application/xml"})


class SharedS3Rules(S3Rules):
    """One emulator plays several providers, and each sees only the buckets that are named after it."""

    def __init__(self, scheme):
        self.scheme = scheme

    def answer(self, request, forward):
        paths = (request.path, request.headers.get("x-amz-copy-source", ""))
        if any(path.strip("/") and not path.lstrip("/").startswith(f"{self.scheme}-") for path in paths):
            return self.error(404, "NoSuchBucket")
        response = forward(request)
        # moto fails on an upload that was aborted or completed.
        if response.status == 500 and "uploadId" in request.query and _parts(request, forward).status == 404:
            return self.error(404, "NoSuchUpload")
        return response


def _parts(request, forward):
    return forward(Request("GET", f"{quote(request.path)}?uploadId={request.query['uploadId']}&max-parts=10000"))


class R2Rules(SharedS3Rules):
    """All parts have one size, but for the last, which is no larger."""

    def answer(self, request, forward):
        if request.method == "POST" and "uploadId" in request.query:
            sizes = [int(size) for size in re.findall(rb"<Size>(\d+)</Size>", _parts(request, forward).body)]
            if sizes and (len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]):
                return self.error(400, "InvalidPart")
        return super().answer(request, forward)


class GcsRules(Rules):
    """Preconditions, at most 32 sources in a compose, and listings in pages."""

    def __init__(self):
        self.page_size = 20
        self._one_at_a_time = threading.Lock()  # makes a precondition and its write one step

    def error(self, status, code):
        body = json.dumps({"error": {"code": status, "message": code, "errors": [{"reason": code}]}})
        return Response(status, body.encode(), {"content-type": "application/json"})

    def answer(self, request, forward):
        if request.path.endswith("/compose") and not 1 <= len(json.loads(request.body)["sourceObjects"]) <= 32:
            return self.error(400, "The number of source components provided exceeds the maximum (32)")
        with self._one_at_a_time:
            wanted = request.query.get("ifGenerationMatch")
            if wanted is not None and wanted != _generation(request, forward):
                return self.error(412, "conditionNotMet")
            response = forward(_with_crlf_before_last_boundary(request))
        if response.status >= 400 and not response.body:
            return self.error(response.status, "notFound" if response.status == 404 else "invalid")
        if request.method == "GET" and response.status == 200 and re.fullmatch(r".*/b/[^/]+/o/?", request.path):
            response.body = self._page(json.loads(response.body), request.query)
        return response

    def _page(self, listing, query):
        items = {item["name"]: item for item in listing.get("items", ())}
        first, end = max(query.get("pageToken", ""), query.get("startOffset", "")), query.get("endOffset")
        names = sorted({*items, *listing.get("prefixes", ())})
        names = [name for name in names if first <= name and (not end or name < end)]
        size = min(self.page_size, int(query.get("maxResults", self.page_size)))
        page = {
            "kind": "storage#objects",
            "items": [items[name] for name in names[:size] if name in items],
            "prefixes": [name for name in names[:size] if name not in items],
            "nextPageToken": names[size] if len(names) > size else None,
        }
        return json.dumps({key: value for key, value in page.items() if value}).encode()


def _generation(request, forward):
    """Of the object that a request is aimed at; "0" if there is none."""
    path = re.sub(r".*/(copyTo|rewriteTo)/", "/", request.path).removesuffix("/compose")
    bucket, name = re.search(r"/b/([^/]+)/o/?(.*)", path).groups()
    name = name or request.query.get("name") or json.loads(re.search(rb"\{.*\}", request.body)[0])["name"]
    found = forward(Request("GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"))
    return json.loads(found.body)["generation"] if found.status == 200 else "0"


def _with_crlf_before_last_boundary(request):
    """gcsfs ends lines with a bare LF, and the emulator would then drop a CR that ends the data."""
    if request.query.get("uploadType") == "multipart" and b"\r\n" not in request.body[:40]:
        data, _, boundary = request.body.rpartition(b"\n--")
        request.body = data + b"\r\n--" + boundary
    return request
