"""Time images to profiles, and the network alone, beside a plain PyTorch loop; each in a process of its own.

python benchmarks/embed_speed.py [--models resnet18 dino] [--jobs network none lzw] [--crops five] [--scale 1]

Fields are simulated, 1080 x 1080 with five channels; one in twelve is a control. The cold start is from launching
Python to the first well's profile. Memory is the peak of the main process, less the plain loop's loaders.
"""

import argparse
import json
import logging
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from itertools import product
from pathlib import Path

TIMM = {"resnet18": "resnet18.tv_in1k", "dino": "vit_small_patch16_224.dino"}
FIELDS, CROPS = {"resnet18": 72, "dino": 4}, {"resnet18": 100, "dino": 10}
CHANNELS = ["AGP", "DNA", "ER", "Mito", "RNA"]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def write_fields(folder: Path, compression: str) -> None:
    """Six distinct fields, which `table_of` lists over and over."""
    import phenoatlas

    design = dict(replicates=1, compounds=5, controls=1, positives=0, size=1080, nucleus_diameter=30)
    found = phenoatlas.find_images(phenoatlas.simulate_images(folder, compression=compression, **design).load_data)
    paths = [{f"URL_Orig{name}": field.planes[name][0].path for name in CHANNELS} for field in found.fields]
    (folder / "paths.json").write_text(json.dumps(paths))


def table_of(folder: Path, count: int):
    import pandas as pd

    paths, rows = json.loads((folder / "paths.json").read_text()), []
    for i in range(count):
        well = {"Metadata_Plate": "plate", "Metadata_Well": f"{chr(65 + i // 3 % 16)}{i // 48 + 1:02d}"}
        rows.append(well | {"Metadata_Site": i % 3, "Metadata_Compound": f"c{i // 3}" if i // 3 % 12 else "DMSO"})
        rows[-1] |= paths[i % len(paths)]
    return pd.DataFrame(rows)


def plain_network(model: str):
    import timm
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = 3 if model == "dino" else 5
    network = timm.create_model(TIMM[model], pretrained=True, num_classes=0, in_chans=inputs).eval().to(device)

    @torch.inference_mode()
    def run(crops):
        crops = torch.as_tensor(crops).to(device)
        images = crops.reshape(-1, 1, 224, 224).expand(-1, 3, -1, -1) if model == "dino" else crops
        return network(images).reshape(len(crops), -1).cpu()

    return run


def plain_loop(table, model: str, scheme: str):
    """tifffile, a DataLoader and eager float32: no illumination, quality control, cell counts or thumbnails."""
    import numpy as np
    import tifffile
    import torch
    from torchvision.transforms.functional import five_crop

    def read(row):
        return np.stack([tifffile.imread(table[f"URL_Orig{name}"][row]) for name in CHANNELS]).astype(np.float32)

    controls = np.stack([read(row) for row in table.index[table["Metadata_Compound"] == "DMSO"]])
    mean, deviation = controls.mean((0, 2, 3))[:, None, None], controls.std((0, 2, 3))[:, None, None]
    del controls

    class Fields(torch.utils.data.Dataset):
        def __len__(self):
            return len(table)

        def __getitem__(self, row):
            image, starts = torch.from_numpy((read(row) - mean) / deviation), range(0, 857, 214)
            tiles = [image[:, y : y + 224, x : x + 224] for y, x in product(starts, starts)]
            return torch.stack(five_crop(image, [224, 224]) if scheme == "five" else tiles)

    network, size = plain_network(model), 16 if torch.cuda.is_available() else 1
    loader = torch.utils.data.DataLoader(Fields(), size, num_workers=CORES, multiprocessing_context="fork")
    features = torch.cat([network(batch.flatten(0, 1)).unflatten(0, batch.shape[:2]).mean(1) for batch in loader])
    return table[["Metadata_Well"]].join(type(table)(features.numpy())).groupby("Metadata_Well").median()


def network_rate(side: str, model: str, count: int) -> float:
    """Five-channel crops a second."""
    import numpy as np

    batch = np.random.default_rng(0).normal(size=(1 if model == "dino" else 5, 5, 224, 224)).astype(np.float32)
    batches = [batch] * (count // len(batch))

    def best(run) -> float:
        return len(batches) * len(batch) / min(timeit.repeat(run, number=1, repeat=2))

    if side == "plain":
        network = plain_network(model)
        return best(lambda: list(map(network, batches)))
    from phenoatlas.encoders.engine import in_order
    from phenoatlas.encoders.pretrained import load_encoder
    from phenoatlas.encoders.runtime import open_network

    with open_network(load_encoder(model, CHANNELS)) as network:
        return best(lambda: list(in_order(network, batches, network.threads)))


def measure(side: str, model: str, job: str, scheme: str, scale: str, folder: str, launched: str) -> dict[str, float]:
    if job == "network":
        return {"rate": network_rate(side, model, round(CROPS[model] * float(scale)))}

    def run(count: int) -> None:
        table = table_of(Path(folder, job), count)
        if side == "plain":
            plain_loop(table, model, scheme)
        else:
            import phenoatlas

            phenoatlas.embed_images(table, model=model, crops=scheme)

    run(1)
    cold, start, count = time.time() - float(launched), time.perf_counter(), round(FIELDS[model] * float(scale))
    run(count)
    rate = count / (time.perf_counter() - start)
    return {"rate": rate, "cold": cold, "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(TIMM), choices=TIMM)
    parser.add_argument("--jobs", nargs="+", default=["network", "none", "lzw"], choices=["network", "none", "lzw"])
    parser.add_argument("--crops", default="five", choices=["five", "tiles"])
    parser.add_argument("--scale", default="1", help="times as many fields and crops")
    arguments = parser.parse_args()

    def child(*words: str) -> dict[str, float]:
        return json.loads(subprocess.check_output([sys.executable, __file__, "--child", *words]))

    with tempfile.TemporaryDirectory() as folder:
        # In a child, since a process inherits its parent's peak memory.
        child("prepare", folder, *arguments.models, *arguments.jobs)
        for model, job in product(arguments.models, arguments.jobs):
            if (model, job) == ("dino", "none") and "lzw" in arguments.jobs:
                continue  # Beside the ViT, decoding is too quick to tell the two apart.
            words = model, job, arguments.crops, arguments.scale, folder
            ours, plain = (child(side, *words, str(time.time())) for side in ("ours", "plain"))
            unit = "crops" if job == "network" else "fields"
            line = f"{model}, {'uncompressed' if job == 'none' else job}: {ours['rate']:.2f} {unit} a second"
            line += f" against {plain['rate']:.2f}, {ours['rate'] / plain['rate']:.2f}x"
            if job != "network":
                line += f"; cold start {ours['cold']:.1f} s against {plain['cold']:.1f}"
                line += f"; {ours['memory']:,.0f} MB against {plain['memory']:,.0f}"
            print(line, flush=True)


def prepare(folder: str, *names: str) -> dict[str, float]:
    """Write the images. Downloading weights and compiling kernels happen once for an install, and are not timed."""
    for name in names:
        if name in TIMM:
            network_rate("ours", name, 5 if name == "resnet18" else 1)
        elif name != "network":
            write_fields(Path(folder, name), name)
    return {}


if __name__ == "__main__":
    logging.getLogger("phenoatlas").setLevel(logging.ERROR)
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(prepare(*sys.argv[3:]) if sys.argv[2] == "prepare" else measure(*sys.argv[2:])))
    else:
        main()
