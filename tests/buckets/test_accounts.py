import pytest

from dasktok.errors import DasktokError
from tests.support.jobs import cli


def test_each_store_is_used_with_its_own_account_and_no_secret_is_shown(two_accounts, small_corpus, small_flags):
    s3, r2 = two_accounts
    stored = []
    r2.proxy.intercept = lambda request: stored.append(request.body)
    done = cli("--input", small_corpus.put(s3), "--output-prefix", r2.url("data"), "--workers", 1, *small_flags)

    assert r2.digests("data") == small_corpus.digests
    assert r2.open_uploads() == []
    assert r2.get("data.manifest.json") in b"".join(stored)
    shown = b"".join([done.stdout.encode(), done.stderr.encode(), *stored])
    assert s3.secret.encode() not in shown
    assert r2.secret.encode() not in shown


def test_a_denied_bucket_fails_before_any_work(two_accounts, small_corpus, small_flags, monkeypatch):
    s3, r2 = two_accounts
    monkeypatch.setenv("R2_PROFILE", s3.variables["S3_PROFILE"])
    failed = cli("--input", small_corpus.put(s3), "--output-prefix", r2.url("data"), *small_flags, status=1)

    assert r2.url() in failed.stderr
    assert s3.secret not in failed.stderr
    assert "Cluster " not in failed.stderr
    assert len(r2.proxy.requests) <= 4


@pytest.mark.parametrize(
    ("variables", "ending"),
    [
        ({"R2_PROFILE": "reader"}, "R2_PROFILE to a profile that may use this bucket."),
        ({"R2_ACCESS_KEY_ID": "a", "R2_SECRET_ACCESS_KEY": "b"}, "or R2_ACCESS_KEY_ID and R2_SECRET_ACCESS_KEY."),
        ({}, "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."),
    ],
)
def test_a_denial_names_only_variables_that_would_take_effect(two_accounts, variables, ending, monkeypatch):
    monkeypatch.delenv("R2_PROFILE")
    assert cli("info", two_accounts[1].url("data"), env=variables, status=1).stderr.rstrip().endswith(ending)


@pytest.mark.parametrize("side", ["input", "output_prefix"])
@pytest.mark.parametrize("scheme", ["s3", "r2", "gs"])
def test_a_missing_bucket_is_named_before_any_work(scheme, side, small_corpus, tokenize, disk, request):
    bucket = request.getfixturevalue(scheme)
    options = {"input": small_corpus.put(disk), side: f"{bucket.url()}-absent/data"}
    with pytest.raises(DasktokError, match=f"{bucket.name}-absent"):
        tokenize(**options)

    assert 0 < len(bucket.proxy.requests) <= 12
    assert not any(".ids" in each.target for each in bucket.proxy.requests)
