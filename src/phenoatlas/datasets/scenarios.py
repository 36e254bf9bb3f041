"""The five scenarios of Arevalo et al., and the JUMP facts that they rest on."""

from dataclasses import dataclass

from phenoatlas.errors import InputError

SOURCE, PLATE_TYPE, MICROSCOPE = "Metadata_Source", "Metadata_PlateType", "Metadata_Microscope"
JCP, PERT_TYPE = "Metadata_JCP2022", "Metadata_pert_type"
TARGET2, COMPOUND = "TARGET2", "COMPOUND"

DMSO = "JCP2022_033924"
POSITIVE_CONTROLS = tuple(
    f"JCP2022_{number}" for number in ("085227", "037716", "025848", "046054", "035095", "064022", "050797", "012818")
)
DROPPED_WELLS = {"JCP2022_999999": "untreated", "JCP2022_UNKNOWN": "unknown", "JCP2022_900001": "bad construct"}
# Of these batches the paper keeps only the TARGET2 plates.
DROPPED_BATCHES = {
    "source_3": ("CP59", "CP60", "CP_34_mix_Phenix1", *(f"CP_{number}_all_Phenix1" for number in (32, 33, 35, 36)))
}
FEATURES = 4762


@dataclass(frozen=True)
class Source:
    """A JUMP lab. For each plate type: its plates outside the dropped batches, and the batches that they lie in."""

    name: str
    microscope: str
    plates: dict[str, tuple[int, int]]


SOURCES = {
    2: Source("source_2", "CV8000", {TARGET2: (10, 10), COMPOUND: (219, 13)}),
    3: Source("source_3", "Opera Phenix", {TARGET2: (25, 13), COMPOUND: (112, 6)}),
    6: Source("source_6", "CV8000", {TARGET2: (21, 13), COMPOUND: (225, 13)}),
    8: Source("source_8", "ImageXpress Micro Confocal", {TARGET2: (4, 4), COMPOUND: (199, 4)}),
    10: Source("source_10", "CV8000", {TARGET2: (6, 6), COMPOUND: (208, 18)}),
}


@dataclass(frozen=True)
class Scenario:
    """Which plates a scenario holds, the column it corrects for, and how many compounds the paper counts in it."""

    summary: str
    sources: tuple[Source, ...]
    plate_types: tuple[str, ...]
    batch: str
    compounds: int


_ONE_MICROSCOPE, _ALL = (SOURCES[2], SOURCES[6], SOURCES[10]), tuple(SOURCES.values())
SCENARIOS = {
    1: Scenario("one lab, few compounds", (SOURCES[6],), (TARGET2,), "Metadata_Batch", 306),
    2: Scenario("three labs, one microscope, few compounds", _ONE_MICROSCOPE, (TARGET2,), SOURCE, 306),
    3: Scenario("three labs, one microscope, many compounds", _ONE_MICROSCOPE, (TARGET2, COMPOUND), SOURCE, 82_278),
    4: Scenario("five labs, three microscopes, few compounds", _ALL, (TARGET2,), SOURCE, 306),
    5: Scenario("five labs, three microscopes, many compounds", _ALL, (TARGET2, COMPOUND), SOURCE, 82_414),
}


def find_scenario(number: int) -> Scenario:
    if number not in SCENARIOS:
        raise InputError(f"There is no scenario {number!r}. Choose from: {', '.join(map(str, SCENARIOS))}.")
    return SCENARIOS[number]
