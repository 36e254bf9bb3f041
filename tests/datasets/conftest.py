"""A small Gallery on a local S3 server. No test here can open a connection that leaves loopback."""

import io
import logging
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import phenoatlas

BUCKET = "cellpainting-gallery"
BRAY = "cpg0012-wawer-bioactivecompoundprofiling/broad"
LOOPBACK = "127.0.0.1"
PLACE = ["Metadata_Source", "Metadata_Batch", "Metadata_Plate"]


@pytest.fixture(scope="module", autouse=True)
def loopback_only():
    def guarded(original, host_of):
        def call(*args, **kwargs):
            if (host := host_of(*args)) != LOOPBACK:
                pytest.fail(f"a test tried to reach {host}")
            return original(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("connect", "connect_ex"):
            patch.setattr(socket.socket, name, guarded(getattr(socket.socket, name), lambda _, address: address[0]))
        patch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host))
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith("AWS_"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture
def closed_port():
    """The address of a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        yield f"http://{LOOPBACK}:{held.getsockname()[1]}"


@dataclass
class Server:
    """Moto, behind a layer that logs requests and lets a test tamper with the objects that it sends."""

    app: object
    endpoint: str = ""
    client: object = None
    requests: list = field(default_factory=list)
    tamper: object = None

    def __call__(self, environ, start_response):
        key = environ["PATH_INFO"].removeprefix(f"/{BUCKET}").lstrip("/")
        method = environ["REQUEST_METHOD"]
        self.requests.append((method, key, environ.get("HTTP_RANGE"), environ.get("HTTP_AUTHORIZATION")))
        body = b"".join(self.app(environ, start_response))
        return [self.tamper(key, body) if self.tamper and key and method == "GET" else body]

    def downloads(self):
        return [(key, span) for method, key, span, _ in self.requests if method == "GET" and key]

    def put(self, key, body):
        if isinstance(body, pd.DataFrame):
            if key.endswith(".parquet"):
                body.to_parquet(buffer := io.BytesIO())
                body = buffer.getvalue()
            else:
                body = body.to_csv(index=False, sep="," if key.endswith(".csv") else "\t").encode()
        self.client.put_object(Bucket=BUCKET, Key=key, Body=body, ACL="public-read")


@pytest.fixture(scope="module")
def running(loopback_only):
    import threading

    boto3, moto = pytest.importorskip("boto3"), pytest.importorskip("moto.server")
    from botocore import UNSIGNED
    from botocore.config import Config
    from moto.s3.models import s3_backends
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server(moto.create_backend_app("s3"))
    http = make_server(LOOPBACK, 0, server, threaded=True)
    threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
    server.endpoint = f"http://{LOOPBACK}:{http.server_port}"
    config = Config(signature_version=UNSIGNED, request_checksum_calculation="when_required")
    server.client = boto3.session.Session().client("s3", "us-east-1", endpoint_url=server.endpoint, config=config)
    server.client.create_bucket(Bucket=BUCKET, ACL="public-read-write")
    yield server
    http.shutdown()
    http.server_close()
    for account in s3_backends.values():
        for backend in account.values():
            backend.reset()


@pytest.fixture
def server(running):
    running.requests.clear()
    running.tamper = None
    return running


@dataclass
class Jump:
    """Scenario 5's stand-in, laid out as JUMP is, with one of each thing that the paper drops."""

    server: Server
    tables: Path
    wells: pd.DataFrame

    def fetch(self, out, **options):
        from phenoatlas.datasets.fetch import fetch_plates

        return fetch_plates(out, **{"endpoint": self.server.endpoint, "tables": self.tables, "workers": 3} | options)

    def key(self, plate):
        source, batch, _ = self.wells[self.wells["Metadata_Plate"] == plate][PLACE].iloc[0]
        return f"cpg0016-jump/{source}/workspace/profiles/{batch}/{plate}/{plate}.parquet"

    def profile(self, plate):
        wells = self.wells[self.wells["Metadata_Plate"] == plate]
        return wells.filter(regex="^(?!Metadata_)|_(Source|Plate|Well)$").reset_index(drop=True)


@pytest.fixture(scope="module")
def stocked(running, tmp_path_factory):
    """Plates 1 to 10 are each source's COMPOUND plate, then its TARGET2 plate, for sources 2, 3, 6, 8 and 10."""
    wells = phenoatlas.simulate(scenario=5, scale=0.001, features=12).profiles.to_pandas()
    wells["Metadata_Plate"] = wells["Metadata_Plate"].str.replace("plate_", "00")  # Many real barcodes are digits.
    plate, well, jcp = wells["Metadata_Plate"], wells["Metadata_Well"], "Metadata_JCP2022"
    wells.loc[wells["Metadata_Source"] == "source_3", "Metadata_Batch"] = "CP59"
    wells.loc[(plate == "0009") & (wells[jcp] == "JCP2022_033924"), jcp] = "JCP2022_999999"
    wells.loc[(plate == "0001") & (well == "C03"), jcp] = "JCP2022_999999"
    wells.loc[(plate == "0001") & (well == "C04"), jcp] = "JCP2022_UNKNOWN"
    listed = wells[~((plate == "0001") & (well == "C05"))]
    ids = wells[jcp][wells[jcp].str.startswith("SIM")].unique()
    scopes = wells[["Metadata_Source", "Metadata_Microscope"]].drop_duplicates()
    genes = {jcp: ["JCP2022_900002"], "Metadata_Symbol": ["NAT1"], "Metadata_NCBI_Gene_ID": [9]}
    tables = {
        "plate.csv.gz": wells[[*PLACE, "Metadata_PlateType"]].drop_duplicates(),
        "well.csv.gz": listed[["Metadata_Source", "Metadata_Plate", "Metadata_Well", jcp]].sample(
            frac=1, random_state=0
        ),
        "compound.csv.gz": pd.DataFrame({jcp: ids, "Metadata_SMILES": [f"C{name[-6:]}" for name in ids]}),
        "microscope_config.csv": scopes.rename(columns={"Metadata_Microscope": "Metadata_Microscope_Name"}),
        "perturbation_control.csv": pd.DataFrame(
            {jcp: ["JCP2022_033924"], "Metadata_pert_type": ["negcon"], "Metadata_Name": ["DMSO"]}
        ),
        "orf.csv.gz": pd.DataFrame(genes),
        "crispr.csv.gz": pd.DataFrame(genes)[:0],
    }
    jump = Jump(running, tmp_path_factory.mktemp("tables"), wells)
    for name, table in tables.items():
        table.to_csv(jump.tables / name, index=False)
    for name in plate.unique():
        running.put(jump.key(name), jump.profile(name))
    return jump


@pytest.fixture
def jump(stocked, server):
    server.requests.clear()
    return stocked


@pytest.fixture
def bray(server):
    """Three plates of the Bray et al. set; the third has no map. Gives the profiles of each."""
    rng, names = np.random.default_rng(0), [f"{row}{column:02d}" for row in "ABCD" for column in range(1, 7)]
    samples = [None if i % 3 == 0 else f"BRD-K{i:08d}-001-01-1" for i in range(len(names))]
    layout = pd.DataFrame({"well_position": names, "broad_sample": samples, "solvent": "DMSO"})
    layout.insert(2, "mmoles_per_liter", np.where(layout["broad_sample"].isna(), np.nan, 5.0))
    metadata = f"{BRAY}/workspace/metadata"
    barcodes = {"Plate_Map_Name": ["H-1", "H-1", "H-2"], "Assay_Plate_Barcode": [24277, 24278, 24279]}
    server.put(f"{metadata}/platemaps/CDRP/barcode_platemap.csv", pd.DataFrame(barcodes))
    server.put(f"{metadata}/platemaps/CDRP/platemap/H-1.txt", layout)
    compounds = {"name": [f"drug {i}" for i in range(24)], "BROAD_ID": [f"BRD-K{i:08d}" for i in range(24)]}
    server.put(f"{metadata}/external_metadata/cdrp_compounds.tsv", pd.DataFrame(compounds))
    plates = {}
    for plate in barcodes["Assay_Plate_Barcode"]:
        table = pd.DataFrame(rng.normal(size=(24, 6))).add_prefix("Cells_Texture_")
        plates[str(plate)] = table.assign(Metadata_Plate=plate, Metadata_Well=[name.lower() for name in names])
        server.put(f"{BRAY}/workspace/backend/CDRP/{plate}/{plate}.csv", plates[str(plate)])
    server.requests.clear()
    return plates
