"""The other tests prove nothing about a provider's rules unless the proxy does enforce them."""

import json

import boto3
import gcsfs
import pytest
from botocore.exceptions import ClientError

from tests.support.proxy import Request


def test_r2_refuses_unequal_parts(r2):
    client, where = boto3.client("s3", endpoint_url=r2.proxy.url), {"Bucket": r2.name, "Key": "joined"}
    where["UploadId"] = client.create_multipart_upload(**where)["UploadId"]
    parts = [
        {"PartNumber": number, "ETag": client.upload_part(**where, PartNumber=number, Body=bytes(size))["ETag"]}
        for number, size in enumerate([5 << 20, 6 << 20], 1)
    ]
    with pytest.raises(ClientError, match="InvalidPart"):
        client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    assert r2.open_uploads() == ["joined"]


def test_gcs_creates_a_name_once(gs):
    fs = gcsfs.GCSFileSystem(token="anon", skip_instance_cache=True)
    fs.pipe_file(gs.url("a/lock"), b"first\r", mode="create")
    with pytest.raises(FileExistsError):
        fs.pipe_file(gs.url("a/lock"), b"second", mode="create")
    assert gs.get("a/lock") == b"first\r"


def test_gcs_lists_in_pages_and_composes_32_objects_at_most(gs):
    urls = [gs.put(f"{number:02}", b"x") for number in range(33)]
    fs = gcsfs.GCSFileSystem(token="anon", skip_instance_cache=True)
    assert len(fs.find(gs.url())) == 33
    assert any("pageToken" in request.query for request in gs.proxy.requests)
    fs.merge(gs.url("joined"), urls[:32])
    assert gs.get("joined") == b"x" * 32
    body = json.dumps({"sourceObjects": [{"name": key} for key in gs.keys()[:33]], "destination": {}}).encode()
    compose = Request("POST", f"/storage/v1/b/{gs.name}/o/more/compose", {"content-type": "application/json"}, body)
    assert gs.proxy.respond(compose, fault=None).status == 400


def test_one_account_cannot_read_the_others_bucket(two_accounts):
    s3, r2 = two_accounts
    r2.put("key", b"data")
    own, other = (boto3.Session(profile_name=name) for name in (r2.variables["R2_PROFILE"], s3.variables["S3_PROFILE"]))
    assert own.client("s3", endpoint_url=r2.proxy.url).get_object(Bucket=r2.name, Key="key")["Body"].read() == b"data"
    with pytest.raises(ClientError, match="InvalidAccessKeyId"):
        other.client("s3", endpoint_url=r2.proxy.url).get_object(Bucket=r2.name, Key="key")
