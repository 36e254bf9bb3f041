"""Files by address: a local path, or `s3://bucket/key`."""

import errno
import io
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from phenoatlas.datasets.bucket import Unreachable
from phenoatlas.errors import InputError, check_installed

S3 = "s3://"
LARGEST_OBJECT = 1 << 31
# A field's headers are read just before its pixels, and that should take one download a file.
_recent: dict[str, bytes] = {}
_KEPT_FILES, _KEPT_BYTES = 256, 1 << 28
_lock = threading.Lock()


def is_remote(address: str) -> bool:
    return address.startswith(S3)


@lru_cache(maxsize=1)
def _connect(process: int) -> Any:
    """A client for each process, as a forked one cannot share its parent's connections."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    session = boto3.session.Session()
    signing = {} if session.get_credentials() else {"signature_version": UNSIGNED}
    config = Config(max_pool_connections=32, connect_timeout=15, retries={"mode": "standard"}, **signing)
    return session.client("s3", config=config)


@contextmanager
def _asking(address: str) -> Iterator[tuple[Any, str, str]]:
    """The client, bucket and key. A fault of one object is an OSError; a fault of the service ends the run."""
    check_installed("Reading from S3", "gallery", ["boto3"])
    from botocore import exceptions

    bucket, _, key = address.removeprefix(S3).partition("/")
    try:
        with _lock:
            client = _connect(os.getpid())
        yield client, bucket, key
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code")
        if code == "NoSuchKey":
            raise FileNotFoundError(errno.ENOENT, "No such object", address) from error
        raise Unreachable(f"{address}: S3 answered {code}. Check the address and your AWS credentials.") from error
    except exceptions.BotoCoreError as error:
        raise Unreachable(f"{address}: {' '.join(str(error).split()).rstrip('.')}.") from error


def download(address: str, span: str = "") -> bytes:
    """An object, or the bytes of an HTTP range such as `0-99`."""
    with _asking(address) as (client, bucket, key):
        answer = client.get_object(Bucket=bucket, Key=key, **({"Range": f"bytes={span}"} if span else {}))
        with answer["Body"] as body:
            if answer["ContentLength"] > LARGEST_OBJECT:
                raise OSError(errno.EFBIG, f"The limit for a file on S3 is {LARGEST_OBJECT >> 30} GB", address)
            return bytes(body.read())


def open_file(address: str) -> BinaryIO:
    if not is_remote(address):
        return Path(address).open("rb")
    if (data := _recent.get(address)) is None:
        data = download(address)
        with _lock:
            _recent[address] = data
            while len(_recent) > 1 and (len(_recent) > _KEPT_FILES or sum(map(len, _recent.values())) > _KEPT_BYTES):
                del _recent[next(iter(_recent))]
    return io.BytesIO(data)


def list_remote(address: str) -> list[str]:
    """The object at an address, or all those under it; of an OME-Zarr store, only its top level."""
    with _asking(address) as (client, bucket, key):

        def level(prefix: str) -> tuple[list[str], list[str]]:
            pages = list(client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"))
            files = [item["Key"] for page in pages for item in page.get("Contents", ())]
            return files, [item["Prefix"] for page in pages for item in page.get("CommonPrefixes", ())]

        found, waiting = [], [key.rstrip("/") + "/" if key else ""]
        while waiting:
            files, folders = level(waiting.pop())
            found += files
            waiting += [] if is_zarr_group([file.rpartition("/")[2] for file in files]) else folders
        found = found or [file for file in level(key)[0] if file == key]
    if not found:
        raise InputError(f"{address}: no such file or folder.")
    return sorted(f"{S3}{bucket}/{file}" for file in found)


def is_zarr_group(names: list[str]) -> bool:
    """Whether a folder with these files is the top of a Zarr store."""
    return "zarr.json" in names or ".zattrs" in names


def list_local(folder: str) -> Iterator[str]:
    """The visible files under a folder, passing over atlases; of an OME-Zarr store, only its top level."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: it cannot be read ({error.strerror}).")

    seen = set()
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        passed = (real := os.path.realpath(root)) in seen or "atlas.json" in names
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        if passed or is_zarr_group(names):
            folders.clear()
        if not passed:
            here = Path(root).as_posix().rstrip("/")
            yield from (f"{here}/{name}" for name in sorted(names) if name == ".zattrs" or name[0] not in ".~")


class Folders(dict[str, list[str]]):
    """The files directly in each folder. A local folder that was not listed is looked into when it is asked for."""

    def __init__(self, files: Iterable[str] = ()) -> None:
        for file in files:
            self.setdefault(file.rpartition("/")[0], []).append(file)

    def __missing__(self, folder: str) -> list[str]:
        names = [] if is_remote(folder) else next(os.walk(folder), ("", [], []))[2]
        return self.setdefault(folder, [f"{folder}/{name}" for name in sorted(names) if name[0] != "."])
