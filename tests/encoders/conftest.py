import shutil

import pandas as pd
import pytest
import timm
import torch

import phenoatlas
from phenoatlas.encoders.pretrained import load_encoder

CHANNELS = ("DNA", "ER", "RNA", "AGP", "Mito")


@pytest.fixture(scope="session")
def network():
    """Makes an untrained timm network whose normalisation layers are not the identity."""

    def make(architecture, inputs, **options):
        torch.manual_seed(0)
        made = timm.create_model(architecture, in_chans=inputs, num_classes=0, **options).eval()
        for name, value in made.state_dict().items():
            if value.ndim == 1:
                value.uniform_(0.5, 1.5) if name.endswith(("weight", "var")) else value.normal_(0, 0.1)
        return made

    return make


@pytest.fixture(scope="session")
def model(network, tmp_path_factory):
    """The folder of a tiny untrained model."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    return phenoatlas.save_model(
        network("test_resnet", 5), folder, architecture="test_resnet", channels=CHANNELS, crop=64
    )


@pytest.fixture(scope="session")
def pretrained():
    def load(name, channels=CHANNELS):
        try:
            return load_encoder(name, channels)
        except phenoatlas.InputError as error:
            if "downloaded" not in str(error):
                raise
            pytest.skip(f"the model hub is unreachable: {error}")

    return load


@pytest.fixture(scope="session")
def screen(tmp_path_factory):
    """Three simulated plates of four compounds and four controls, with two fields a well."""
    design = dict(replicates=3, compounds=4, controls=4, positives=0, sites=2, size=96, nucleus_diameter=8, effect=2)
    return phenoatlas.simulate_images(tmp_path_factory.mktemp("images") / "screen", **design)


@pytest.fixture(scope="session")
def paths(screen):
    """The screen as a table of paths."""
    found = phenoatlas.find_images(screen.load_data)
    files = [{f"URL_Orig{name}": planes[0].path for name, planes in field.planes.items()} for field in found.fields]
    return pd.concat([found.metadata, pd.DataFrame(files)], axis=1)


@pytest.fixture
def plate(paths, tmp_path):
    """The first plate's table, with copies of its files to damage."""
    table = paths[paths["Metadata_Plate"] == paths["Metadata_Plate"][0]].copy()
    for column in table.filter(like="URL_"):
        table[column] = [str(shutil.copy(path, tmp_path)) for path in table[column]]
    return table
