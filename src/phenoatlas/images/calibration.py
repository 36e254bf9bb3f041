"""What a plate's pixels are measured against: its lighting, and the mean and spread of its negative controls."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np

from phenoatlas.images import illumination
from phenoatlas.images.fields import BadImage, Field, Plane
from phenoatlas.images.planes import field_shape, read_channel, read_illumination
from phenoatlas.profiles.blocks import parallel
from phenoatlas.profiles.groups import spread_out

MOST_CONTROLS, FEWEST_SAMPLED, MOST_SAMPLED = 48, 12, 96
# A control field with this many times the usual spread shows debris or a fault.
ODD_SPREAD = 3


@dataclass(frozen=True)
class Calibration:
    """Each tuple but `size` has an entry a channel. Means and deviations are of pixels with even lighting."""

    size: tuple[int, int]
    types: tuple[str, ...]
    lighting: tuple[tuple[float, ...], ...]
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    control_fields: int

    @classmethod
    def restore(cls, record: dict[str, Any]) -> Self:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

        return cls(**{name: frozen(record[name]) for name in cls.__dataclass_fields__})

    @property
    def form(self) -> tuple[tuple[int, int], tuple[str, ...]]:
        return self.size, self.types

    def with_controls_of(self, other: Self) -> Self:
        """Another plate's means and deviations under this one's lighting, or under its own if this has none."""
        if all(np.array_equal(light, illumination.FLAT) for light in self.lighting):
            return other
        ours, theirs = (
            [illumination.surface(np.array(light)).mean() for light in plate.lighting] for plate in (self, other)
        )
        means, deviations = (
            tuple((np.divide(theirs, ours) * each).tolist()) for each in (other.means, other.deviations)
        )
        return replace(other, lighting=self.lighting, means=means, deviations=deviations)

    def distance(self, other: "Calibration") -> float:
        """How unlike in brightness and contrast two plates are."""
        ours, theirs = (np.abs([*plate.means, *plate.deviations]) + 1e-12 for plate in (self, other))
        return float(np.abs(np.log(ours / theirs)).mean())


class _Summary(NamedTuple):
    """`grids` are (channel, kind, y, x): block means of the pixels, of their squares, and of any given lighting."""

    form: tuple[tuple[int, int], tuple[str, ...]]
    grids: np.ndarray
    given: list[bool]


@lru_cache(maxsize=16)
def _given(path: str, stamp: object) -> np.ndarray | None:
    return read_illumination(Field({"": (Plane(path),)}, {"": path}), "")


def given_lighting(field: Field, channel: str, size: tuple[int, int], run: object) -> np.ndarray | None:
    """The field's illumination function, read once in a `run`."""
    function = _given(field.illumination[channel], run) if channel in field.illumination else None
    if function is not None and function.shape != size:
        raise BadImage(
            f"{field.illumination[channel]}: it is {function.shape[1]} x {function.shape[0]} pixels, but the images "
            f"that it corrects are {size[1]} x {size[0]}."
        )
    return function


def _summarise(channels: Sequence[str], run: object, field: Field) -> _Summary | BadImage:
    grids, types, given = [], [], []
    try:
        size = field_shape(field)
        for channel in channels:
            stored, lighting = read_channel(field, channel), given_lighting(field, channel, size, run)
            pixels = stored.astype(np.float32) if lighting is None else stored / lighting
            means = illumination.block_means(pixels)
            light = np.ones_like(means) if lighting is None else illumination.block_means(lighting)
            grids.append([means, illumination.block_means(np.square(pixels, out=pixels)), light])
            types.append(stored.dtype.name)
            given.append(lighting is not None)
    except BadImage as error:
        return error
    return _Summary((size, tuple(types)), np.array(grids), given)


def calibrate(
    fields: Sequence[Field],
    control: np.ndarray,
    channels: Sequence[str],
    estimate: bool,
    known: Sequence[Sequence[float]] = (),
) -> Calibration:
    """From a sample of a plate's fields; without controls, all of the sample stands for them. `known`
    lighting, a row a channel, takes the estimate's place.

    Raises BadImage if none of the fields can be read.
    """
    read, wanted = partial(_summarise, channels, object()), np.clip(len(fields) // 8, FEWEST_SAMPLED, MOST_SAMPLED)
    controls, others = np.flatnonzero(control), np.flatnonzero(~control)
    rows = spread_out(controls, MOST_CONTROLS).tolist()
    if len(rows) < wanted and (estimate or not rows):
        rows += spread_out(others, wanted - len(rows)).tolist()
    found = dict(zip(rows, parallel(read, [fields[row] for row in rows]), strict=True))
    rest = (row for row in range(len(fields)) if row not in found)
    while not (good := {row: summary for row, summary in found.items() if isinstance(summary, _Summary)}):
        if (row := next(rest, None)) is None:
            raise next(error for error in found.values() if isinstance(error, BadImage))
        found[row] = read(fields[row])
    size, types = form = Counter(summary.form for summary in good.values()).most_common(1)[0][0]
    good = {row: summary for row, summary in good.items() if summary.form == form}
    grids, given = (np.array([getattr(summary, part) for summary in good.values()]) for part in ("grids", "given"))
    untreated = control[list(good)]
    reference = untreated if untreated.any() else ~untreated

    lighting, means, deviations = [], [], []
    for number in range(len(channels)):
        (first, second, light), has_file = grids[:, number].swapaxes(0, 1), given[:, number]
        if has_file.any():
            # Kept for a later query that comes without the file.
            lighting.append(illumination.fit(light[has_file].mean(0)))
        elif known:
            lighting.append(np.array(known[number]))
        else:
            lighting.append(illumination.estimate(first) if estimate else illumination.FLAT)
        left = np.where(has_file[:, None, None], 1, illumination.surface(lighting[-1]))
        mean, square = (first / left)[reference].mean((1, 2)), (second / left**2)[reference].mean((1, 2))
        spread = np.sqrt((square - mean**2).clip(0))
        usual = spread <= ODD_SPREAD * np.median(spread)
        means.append(float(mean[usual].mean()))
        deviation = np.sqrt(max(square[usual].mean() - means[-1] ** 2, 0))
        deviations.append(float(max(deviation, 1e-3 * abs(means[-1])) or 1))
    lights = tuple(tuple(light.tolist()) for light in lighting)
    return Calibration(size, types, lights, tuple(means), tuple(deviations), int(untreated.sum()))
