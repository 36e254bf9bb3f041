import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch

from phenoatlas import InputError, save_model
from phenoatlas.encoders import pytorch
from phenoatlas.encoders.lanes import has_avx2
from phenoatlas.encoders.model import Encoder, read_model, weights_of
from phenoatlas.encoders.pretrained import load_encoder
from phenoatlas.encoders.resnet import ResNet
from phenoatlas.encoders.vit import ViT


def images(*shape):
    return np.random.default_rng(0).exponential(size=shape).astype(np.float32) - 1


def eager(network, batch):
    with torch.inference_mode():
        return network(torch.from_numpy(batch)).numpy()


def cosine(first, second):
    return torch.cosine_similarity(torch.tensor(first).double(), torch.tensor(second).double()).min().item()


@pytest.mark.parametrize("architecture", ["resnet18", "resnet26"])
def test_our_resnet_is_pytorchs_at_any_size_and_batch(network, architecture):
    theirs = network(architecture, 4)
    ours = ResNet(weights_of(theirs))
    # One after another, so that a buffer left by one size would spoil the next.
    for count, side in [(3, 97), (12, 32), (1, 50), (2, 97)]:
        batch = images(count, 4, side, side)
        expected = eager(theirs, batch)
        np.testing.assert_allclose(ours(batch), expected, atol=1e-4 * expected.max())


@pytest.mark.skipif(not has_avx2(), reason="the int16 kernel needs AVX2")
def test_our_vit_is_pytorchs_even_on_blank_and_blinding_images(network):
    theirs = network("vit_tiny_patch16_224", 2, depth=3)
    batch = images(3, 2, 224, 224) * np.array([1, 0, 1e4], np.float32)[:, None, None, None]
    np.testing.assert_allclose(ViT(weights_of(theirs))(batch), eager(theirs, batch), atol=5e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("architecture, options", [("test_resnet", {}), ("test_vit", {"img_size": 64})])
def test_the_pytorch_path_agrees_in_either_precision(network, architecture, options, precision):
    theirs, batch, threads = network(architecture, 2, **options), images(7, 2, 64, 64), torch.get_num_threads()
    encoder = Encoder("tiny", architecture, ("a", "b"), weights_of(theirs), 64, options=options)
    with pytorch.running(encoder, "cpu", precision) as ours:
        assert cosine(ours(batch), eager(theirs, batch)) > (0.999 if precision == "bfloat16" else 0.999999)
        assert precision in ours.description
    assert torch.get_num_threads() == threads


def test_a_precision_that_disagrees_or_overflows_gives_way_to_float32(model, monkeypatch):
    encoder, batch = read_model(model), images(2, 5, 64, 64) * 1e6
    with pytorch.running(encoder, "cpu", "float16") as ours:
        assert "float16" in ours.description and np.isfinite(ours(batch)).all()
    monkeypatch.setattr(pytorch, "LEAST_COSINE", 1.1)
    with pytorch.running(encoder, "cpu", "bfloat16") as ours:
        assert "float32" in ours.description


def test_pooled_batches_go_back_to_their_callers():
    sizes = []
    forward = pytorch.pooled(lambda batch: (sizes.append(len(batch)), np.sort(np.ones(200_000)), -batch)[-1])
    batches = [np.full(1 + number % 3, number) for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert all(np.array_equal(-a, b) for a, b in zip(batches, pool.map(forward, batches), strict=True))
    assert sum(sizes) == sum(map(len, batches))
    with pytest.raises(ZeroDivisionError):
        pytorch.pooled(lambda batch: 1 / 0)(batches[0])


def test_a_saved_model_loads_as_it_was_and_is_not_replaced_unasked(network, model, tmp_path):
    theirs, loaded = network("test_resnet", 5), load_encoder(model, ["other"])
    assert sorted(file.name for file in model.iterdir()) == ["model.json", "model.safetensors"]
    assert loaded.channels == ("DNA", "ER", "RNA", "AGP", "Mito")
    assert all(np.array_equal(loaded.weights[name], value) for name, value in theirs.state_dict().items())
    (tmp_path / "notes.txt").touch()
    for out, channels, message in [
        (model, "abcde", "overwrite"),
        (tmp_path, "abcde", "left alone"),
        (model, "ab", "fit"),
    ]:
        with pytest.raises(InputError, match=message):
            save_model(theirs, out, architecture="test_resnet", channels=list(channels))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"architecture": "resnet18"}, "do not fit"),
        ({"architecture": "unheard_of"}, "timm architecture"),
        ({"options": {"checkpoint_path": "weights.pth"}}, "options may be"),
        ({"channels": ["DNA"] * 5}, "different names"),
        ({"format_version": 2}, "newer"),
        ({"format_version": None}, "damaged"),
    ],
)
def test_a_faulty_model_is_named(model, tmp_path, change, message):
    card = shutil.copytree(model, tmp_path / "copy") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(InputError, match=f"copy.*{message}"):
        read_model(card.parent)


def test_any_timm_model_goes_by_name(pretrained):
    encoder = pretrained("timm/resnet18.a1_in1k")
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=5, num_classes=0)
    assert all(np.allclose(encoder.weights[name], value) for name, value in theirs.state_dict().items())
    for name in ("resnet81", "resnet18.no_such_tag", "missing/folder"):
        with pytest.raises(InputError, match="Unknown model"):
            load_encoder(name, ["DNA"])
