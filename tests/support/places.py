"""Fresh buckets and folders that a test fills and inspects without dasktok, and past the proxy."""

import hashlib
import json
import secrets
from pathlib import Path
from urllib.parse import quote

from tests.support.proxy import Request
from tests.support.servers import KEY, SECRET


class Place:
    root: str

    def url(self, key=""):
        return f"{self.root}/{key}".rstrip("/")

    def open_uploads(self):
        return []

    def digests(self, prefix):
        """As `jobs.digests`, so that the two can be compared."""
        endings = (key.removeprefix(prefix) for key in self.keys(prefix))
        return {
            ending: hashlib.sha256(self.get(prefix + ending)).hexdigest()
            for ending in endings
            if "/" not in ending and ending != ".manifest.json"
        }


class Folder(Place):
    def __init__(self, path):
        self.path, self.root = Path(path), str(path)

    def put(self, key, data):
        (self.path / key).parent.mkdir(parents=True, exist_ok=True)
        (self.path / key).write_bytes(data)
        return self.url(key)

    def get(self, key):
        return (self.path / key).read_bytes()

    def keys(self, prefix=""):
        keys = (str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file())
        return sorted(key for key in keys if key.startswith(prefix))


class S3Bucket(Place):
    def __init__(self, scheme, proxy, variables, key=KEY, secret=SECRET):
        import boto3
        from botocore.config import Config

        self.proxy, self.variables, self.secret = proxy, variables, secret
        self.name = f"{scheme}-{secrets.token_hex(4)}"
        self.root = f"{scheme}://{self.name}"
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{proxy.upstream_port}",
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            region_name="us-east-1",
            config=Config(retries={"max_attempts": 8}),  # MinIO listens before it is ready
        )
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return self.url(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for page in pages for each in page.get("Contents", ())]

    def open_uploads(self):
        return [each["Key"] for each in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", ())]

    def empty(self):
        for key in self.keys():
            self.client.delete_object(Bucket=self.name, Key=key)


class GcsBucket(Place):
    def __init__(self, proxy, variables):
        self.proxy, self.variables = proxy, variables
        self.name = f"gs-{secrets.token_hex(4)}"
        self.root = f"gs://{self.name}"
        self._call("POST", "/storage/v1/b", json.dumps({"name": self.name}).encode(), "application/json")

    def put(self, key, data):
        self._call("POST", f"/upload/storage/v1/b/{self.name}/o?uploadType=media&name={quote(key, safe='')}", data)
        return self.url(key)

    def get(self, key):
        return self._call("GET", f"/download/storage/v1/b/{self.name}/o/{quote(key, safe='')}?alt=media")

    def keys(self, prefix=""):
        items = json.loads(self._call("GET", f"/storage/v1/b/{self.name}/o"))["items"]
        return sorted(item["name"] for item in items if item["name"].startswith(prefix))

    def empty(self):
        for key in self.keys():
            self._call("DELETE", f"/storage/v1/b/{self.name}/o/{quote(key, safe='')}")

    def _call(self, method, target, body=b"", kind="application/octet-stream"):
        response = self.proxy.forward(Request(method, target, {"content-type": kind}, body))
        assert response.status < 300, (target, response)
        return response.body
