"""Decoding one 1080 x 1080 16-bit TIFF on one core, whole and as five crops, beside tifffile.

python benchmarks/decoding.py [IMAGE]

IMAGE gives the pixels, which are written again in each form; without it they are simulated.
"""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

from phenoatlas.images.fields import Field, Plane
from phenoatlas.images.planes import read_channel, read_windows

FORMS = {
    "LZW, one strip (Opera Phenix)": dict(compression="lzw", rowsperstrip=1 << 20),
    "LZW, strips of 8 rows, predictor": dict(compression="lzw", rowsperstrip=8, predictor=True),
    "uncompressed": {},
}


def simulated() -> np.ndarray:
    rng = np.random.default_rng(0)
    cells = np.maximum(gaussian_filter(rng.normal(size=(1080, 1080)), 10), 0)
    return rng.poisson(500 + 8000 * cells / cells.max()).astype(np.uint16)


def main() -> None:
    pixels = tifffile.imread(sys.argv[1]) if sys.argv[1:] else simulated()
    height, width = (side - 224 for side in pixels.shape)
    corners = [(0, 0), (0, width), (height, 0), (height, width), (height // 2, width // 2)]
    crops = [np.s_[top : top + 224, left : left + 224] for top, left in corners]
    print("| Milliseconds | tifffile, whole | Whole | Five crops | Centre crop |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for form, options in FORMS.items():
            tifffile.imwrite(path := Path(folder, "image.tif"), pixels, metadata=None, **options)
            field = Field({"DNA": (Plane(str(path)),)})
            assert np.array_equal(read_channel(field, "DNA"), pixels)
            jobs = [
                partial(tifffile.imread, path, maxworkers=1),
                partial(read_channel, field, "DNA"),
                partial(read_windows, field, "DNA", crops),
                partial(read_channel, field, "DNA", crops[-1]),
            ]
            times = [1000 * np.median(timeit.repeat(job, number=1, repeat=31)) for job in jobs]
            print(f"| {form} | " + " | ".join(f"{time:.2f}" for time in times) + " |")


if __name__ == "__main__":
    main()
