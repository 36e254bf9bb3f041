"""The Cell Painting Gallery's bucket: anonymous look-ups and checked, resumable downloads."""

import hashlib
import posixpath
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phenoatlas.errors import InputError

BUCKET, REGION = "cellpainting-gallery", "us-east-1"
_ATTEMPTS = 4
_CHUNK = 1 << 18
# For more keys than this in one folder, listing the folder takes fewer requests than asking for each.
_ASKED_SINGLY = 32
# An MD5 sum or, for an object uploaded in parts, the MD5 sum of the parts' sums and their number.
_CHECKSUM = re.compile(r"([0-9a-f]{32})(?:-(\d+))?")


class Unreachable(InputError):
    """The server cannot be reached, so there is no point in trying other files."""


@dataclass(frozen=True, slots=True)
class Remote:
    key: str
    size: int
    etag: str


class Bucket:
    """Safe to share between threads. Setting `stop` ends the downloads under way."""

    def __init__(self, endpoint: str | None = None, connections: int = 8) -> None:
        try:
            import boto3
            from botocore import UNSIGNED
            from botocore.config import Config
        except ImportError as error:
            raise InputError('Fetching needs boto3. In the clone, run: pip install ".[gallery]"') from error
        if endpoint is not None and not re.match(r"https?://[^/\s]", endpoint):
            raise InputError(f"--endpoint takes an http:// or https:// address, not {endpoint!r}.")
        self.address, self.stop = endpoint or f"s3://{BUCKET}", threading.Event()
        config = Config(
            signature_version=UNSIGNED,
            region_name=REGION,
            defaults_mode="standard",
            # An endpoint in the user's AWS settings is for their own storage.
            ignore_configured_endpoint_urls=True,
            response_checksum_validation="when_required",
            max_pool_connections=connections,
            connect_timeout=15,
            retries={"mode": "standard", "total_max_attempts": 3},
        )
        with self._explaining(self.address):
            self._client = boto3.session.Session().client("s3", endpoint_url=endpoint, config=config)

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        from botocore import exceptions

        try:
            yield
        except exceptions.ConnectionError as error:
            raise Unreachable(f"{self.address} cannot be reached. Check the network, or --endpoint.") from error
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")
            cause = {
                "NoSuchBucket": f"{self.address} has no bucket named {BUCKET}",
                "PreconditionFailed": "it changed in the Gallery during the download",
            }.get(code, f"{self.address} answered {code}")
            raise InputError(f"{key}: {cause}.") from error
        except (exceptions.BotoCoreError, ValueError) as error:
            raise InputError(f"{key}: {str(error).rstrip('.')}.") from error

    def folder(self, prefix: str) -> dict[str, Remote]:
        """The objects directly in a folder, by key."""
        with self._explaining(prefix):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=BUCKET, Prefix=prefix + "/", Delimiter="/"
            )
            return {
                item["Key"]: Remote(item["Key"], item["Size"], item["ETag"].strip('"'))
                for page in pages
                for item in page.get("Contents", ())
            }

    def first(self, prefix: str, names: Iterable[str]) -> Remote | None:
        """The first of these files that a folder has."""
        present = self.folder(prefix)
        return next(filter(None, (present.get(f"{prefix}/{name}") for name in names)), None)

    def find(self, keys: Iterable[str]) -> dict[str, Remote]:
        """Those of the keys that exist, and perhaps their neighbours."""
        folders = defaultdict(set)
        found: dict[str, Remote] = {}
        for key in keys:
            folders[posixpath.dirname(key)].add(key)
        for prefix, wanted in folders.items():
            if len(wanted) > _ASKED_SINGLY:
                found |= self.folder(prefix)
            else:
                found |= {remote.key: remote for remote in map(self._head, wanted) if remote}
        return found

    def _head(self, key: str, **part: int) -> Remote | None:
        with self._explaining(key):
            try:
                answer = self._client.head_object(Bucket=BUCKET, Key=key, **part)
            except self._client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                    return None
                raise
        return Remote(key, answer["ContentLength"], answer["ETag"].strip('"'))

    def download(self, remote: Remote, partial: Path) -> None:
        """Complete `partial` from wherever it ends, and check it. If this returns, it is the whole object."""
        if not _CHECKSUM.fullmatch(remote.etag):
            partial.unlink(missing_ok=True)  # With no checksum, what an earlier run left cannot be trusted.
        for _ in range(_ATTEMPTS):
            with partial.open("ab") as file:
                if file.tell() < remote.size:
                    self._append(remote, file)
                size = file.tell()
            if size < remote.size:
                fault = "the connection kept breaking off"
            elif size == remote.size and self._intact(remote, partial):
                return
            else:
                fault = "what arrived does not match its size and checksum"
                partial.unlink()
            if self.stop.is_set():
                break
        raise InputError(f"{remote.key}: {fault}.")

    def _append(self, remote: Remote, file: Any) -> None:
        from botocore import exceptions
        from urllib3.exceptions import HTTPError

        rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
        broken = (exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
        with self._explaining(remote.key):
            try:
                answer = self._client.get_object(Bucket=BUCKET, Key=remote.key, IfMatch=f'"{remote.etag}"', **rest)
                with closing(answer["Body"]) as body:
                    while not self.stop.is_set() and file.tell() <= remote.size and (chunk := body.read(_CHUNK)):
                        file.write(chunk)
            except broken:
                return  # The caller sees that the file is short.

    def _intact(self, remote: Remote, path: Path) -> bool:
        if not (checksum := _CHECKSUM.fullmatch(remote.etag)):
            return True
        if checksum[2] is None:
            return _part_sums(path, [remote.size]).hex() == checksum[1]

        def size(part: int) -> int:
            answer = self._head(remote.key, PartNumber=part)
            return answer.size if answer else 0

        def matches(sizes: list[int]) -> bool:
            return hashlib.md5(_part_sums(path, sizes), usedforsecurity=False).hexdigest() == checksum[1]

        # Uploaders nearly always cut equal parts, so the other parts' sizes are asked for only if that fails.
        parts = int(checksum[2])
        return matches([size(1)] * parts) or matches([size(part + 1) for part in range(parts)])


def _part_sums(path: Path, sizes: list[int]) -> bytes:
    sums = []
    with path.open("rb") as file:
        for size in sizes:
            digest = hashlib.md5(usedforsecurity=False)
            for start in range(0, size, _CHUNK):
                digest.update(file.read(min(_CHUNK, size - start)))
            sums.append(digest.digest())
    return b"".join(sums)
