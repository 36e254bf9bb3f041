import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoatlas import InputError
from phenoatlas.datasets.bucket import BUCKET, Bucket
from phenoatlas.datasets.folder import relative_name

DATA = np.random.default_rng(0).bytes(9000)


@pytest.fixture
def bucket(server):
    return Bucket(server.endpoint)


def upload(server, bucket, monkeypatch, cuts):
    """The data as one object or, with cuts, as an upload in parts."""
    if not cuts:
        server.put("test/object", DATA)
    else:
        monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
        where = dict(Bucket=BUCKET, Key="test/object")
        where["UploadId"] = server.client.create_multipart_upload(**where, ACL="public-read")["UploadId"]
        parts = [
            dict(PartNumber=n, ETag=server.client.upload_part(**where, PartNumber=n, Body=DATA[start:stop])["ETag"])
            for n, (start, stop) in enumerate(zip([0, *cuts], [*cuts, None], strict=True), 1)
        ]
        server.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
    remote = bucket.first("test", ["object"])
    assert remote.etag.endswith(f"-{len(cuts) + 1}") == bool(cuts)
    return remote


@pytest.mark.parametrize("cuts", [(), (4000, 8000), (1000, 6000)])
def test_a_changed_byte_is_caught_however_the_object_was_uploaded(server, bucket, tmp_path, monkeypatch, cuts):
    remote = upload(server, bucket, monkeypatch, cuts)
    server.tamper = lambda _, body: body[:-1] + bytes([body[-1] ^ 1])
    with pytest.raises(InputError, match="checksum"):
        bucket.download(remote, tmp_path / "file")
    assert not (tmp_path / "file").exists()
    server.tamper = None
    bucket.download(remote, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == DATA


@pytest.mark.parametrize(
    ("left", "spans"),
    [
        (DATA[:500], ["bytes=500-"]),
        (DATA, []),
        (bytes(500), ["bytes=500-", None]),
        (DATA + b"more", [None]),
    ],
    ids=["a good start", "all", "a wrong start", "too much"],
)
def test_what_an_earlier_run_left_is_used_only_if_it_is_right(server, bucket, tmp_path, monkeypatch, left, spans):
    remote = upload(server, bucket, monkeypatch, ())
    (tmp_path / "file").write_bytes(left)
    bucket.download(remote, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == DATA
    assert [span for _, span in server.downloads()] == spans


def test_an_object_that_changed_since_it_was_listed_is_refused(server, bucket, tmp_path, monkeypatch):
    remote = upload(server, bucket, monkeypatch, ())
    with pytest.raises(InputError, match="changed in the Gallery"):
        bucket.download(replace(remote, etag="0" * 32), tmp_path / "file")


def test_a_listing_goes_past_its_first_page(server, bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "15")
    keys = [f"many/{number}" for number in range(40)]
    for key in keys:
        server.put(key, key.encode())
    server.requests.clear()
    assert {key: remote.size for key, remote in bucket.find([*keys, "many/absent"]).items()} == {
        k: len(k) for k in keys
    }
    assert len(server.requests) == 3
    assert list(bucket.find([keys[0], "many/absent"])) == keys[:1]


def test_without_boto3_the_error_says_how_to_install_it(closed_port, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(InputError, match=r'pip install ".\[gallery\]"'):
        Bucket(closed_port)


def test_an_endpoint_needs_its_scheme(closed_port):
    with pytest.raises(InputError, match="http://"):
        Bucket(closed_port.removeprefix("http://"))


@given(
    st.lists(st.sampled_from(["a", "b c", "a..", "..", ".", "", "/a", "a/..", "..\\a", "C:"]), min_size=1, max_size=3)
)
def test_an_accepted_name_stays_inside(tmp_path_factory, parts):
    root = tmp_path_factory.getbasetemp().resolve()
    if set(parts) <= {"a", "b c", "a.."}:
        assert (root / relative_name(*parts)).resolve().relative_to(root).parts == tuple(parts)
    else:
        with pytest.raises(InputError, match="not safe"):
            relative_name(*parts)
