"""Images to profiles: find them, learn which are controls, calibrate each plate, and run the engine."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from phenoatlas.atlas.imaging import STAND_IN, ImageJob
from phenoatlas.atlas.storage import IMAGING
from phenoatlas.encoders.engine import Protocol, encode_fields
from phenoatlas.encoders.gather import LEVELS, Embedded, gather
from phenoatlas.encoders.model import read_model
from phenoatlas.encoders.pretrained import CLASSICAL, DEFAULT, load_encoder
from phenoatlas.errors import InputError, check_choice, listing
from phenoatlas.images.calibration import Calibration, calibrate
from phenoatlas.images.channels import standard_name
from phenoatlas.images.fields import BadImage, Field, ImageSet
from phenoatlas.images.find import find_images
from phenoatlas.images.illumination import FEWEST_FIELDS
from phenoatlas.images.pixels import CROPS
from phenoatlas.profiles.aggregate import SUMMARIES, group_wells
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import FEWEST_CONTROLS, VARIED_PLATE, Design
from phenoatlas.profiles.groups import distinct_in, first_rows
from phenoatlas.profiles.read import read_profiles
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.progress import track

log = logging.getLogger("phenoatlas")


def embed(
    source: Any,
    job: ImageJob,
    with_roles: Callable[[Profiles], Profiles],
    *,
    pattern: str | None = None,
    channels: Any = None,
    model: str | Path | None = None,
    crops: str | None = None,
    illumination: str | None = None,
    precision: str = "auto",
    aggregate: str = "median",
    **maps: Any,
) -> Embedded:
    """The result has no roles yet: `with_roles` only tells which wells are controls, and which share a plate."""
    check_choice("precision", precision, ("auto", "float32"))
    check_choice("level", job.level, LEVELS)
    check_choice("aggregate", aggregate, SUMMARIES)
    if job.level == "cell" and str(model).lower() != CLASSICAL:
        raise InputError(f"Only --model {CLASSICAL} describes single cells; a network describes whole fields.")
    if job.atlas and (model or crops or illumination):
        raise InputError("New images are treated as the atlas's were, so model, crops and illumination cannot be set.")
    stored = job.stored
    aggregate = stored["aggregate"] if stored else aggregate
    images = _find(source, pattern, channels, stored)
    well_of, metadata, notes = group_wells(images.metadata, ())
    blank = Profiles(np.empty((len(metadata), 0)), (), metadata, notes=images.notes, files=images.files)
    wells = with_roles(annotated := read_profiles(blank.noting(*(n for n in notes if n.kind == "warning")), **maps))
    protocol = _remembered(job) if stored else _protocol(images, model, crops, illumination)
    images, unused = _with_channels(images, protocol)
    masks = [] if protocol.encoder else _mask_kinds(images, stored)
    if illumination == "given" and not any(field.illumination for field in images.fields):
        raise InputError("--illumination given needs Illum columns in the table of paths, and there are none.")
    log.info("Found %s fields of %s wells, in %s.", f"{len(images):,}", f"{len(wells):,}", listing(protocol.channels))

    design, plates = wells.design, _Plates(images, well_of, wells.design, protocol, job)
    how = f"{protocol.record['model']}, with {f'crops {protocol.crops} and ' * bool(protocol.encoder)}illumination"
    noted = (
        Note("info", f"Images were described by {how} {protocol.illumination}"),
        *annotated.notes,
        *unused,
        *plates.notes(),
    )
    fields = [(images.fields[row], plates.used[design.plate[well_of[row]]]) for row in np.argsort(well_of, stable=True)]
    with closing(encode_fields(fields, protocol, precision == "auto", job.resume)) as results:  # type: ignore[type-var]
        labelled = replace(wells, metadata=wells.metadata.assign(**plates.columns()), notes=noted)
        embedded = gather(results, images, labelled, well_of, protocol, job.level, aggregate)
    record = {"naming": {"pattern": pattern and str(pattern), "channels": channels}, "aggregate": aggregate}
    return replace(embedded, record=protocol.record | record | {"masks": masks, "plates": plates.records})


def _find(source: Any, pattern: str | None, channels: Any, stored: dict[str, Any] | None) -> ImageSet:
    """The atlas's pattern and channel names apply wherever they fit, unless others are given."""
    usual = stored["naming"] if stored else {"pattern": None, "channels": None}
    names = channels or usual["channels"]
    for attempt in ((pattern or usual["pattern"], names), (pattern, names), (pattern or usual["pattern"], channels)):
        if stored and attempt != (pattern, channels):
            with suppress(InputError):
                images = find_images(source, pattern=attempt[0], channels=attempt[1])
                if set(map(str.lower, stored["channels"])) <= set(map(str.lower, images.channels)):
                    log.info(
                        "Files are read as the atlas's were, by %s.", " and ".join(map(str, filter(None, attempt)))
                    )
                    return images
    return find_images(source, pattern=pattern, channels=channels)


def _mask_kinds(images: ImageSet, stored: dict[str, Any] | None) -> list[str]:
    """The objects that come as masks. Cells outlined in two different ways cannot be compared."""
    kinds = stored["masks"] if stored else sorted(images.fields[0].masks)
    for field in (field for field in images.fields if sorted(field.masks) != kinds):
        whose = "the atlas's fields have" if stored else "other fields have"
        raise InputError(
            f"{field.name}: its field has masks of {listing(sorted(field.masks)) or 'nothing'}, but {whose} masks of "
            f"{listing(kinds) or 'nothing'}. Every field must have the same kinds of mask."
        )
    return kinds


def _protocol(images: ImageSet, model: str | Path | None, crops: str | None, illumination: str | None) -> Protocol:
    check_choice("crops", crops := crops or CROPS[0], CROPS)
    check_choice("illumination", illumination := illumination or "auto", ("auto", "given", "none"))
    encoder = None if str(model).lower() == CLASSICAL else load_encoder(model or DEFAULT, images.channels)
    channels = encoder.channels if encoder else tuple(sorted(images.channels, key=str.lower))
    return Protocol(encoder, channels, crops, illumination)


def _remembered(job: ImageJob) -> Protocol:
    assert job.atlas and job.stored
    stored, channels, encoder = job.stored, tuple(job.stored["channels"]), None
    if stored["saved"]:
        with job.atlas.reading(IMAGING) as folder:
            encoder = replace(read_model(folder), name=stored["model"])
    elif stored["model"] != CLASSICAL:
        encoder = load_encoder(stored["model"], channels)
    if encoder and encoder.digest != stored["sha256"]:
        raise InputError(
            f"The weights of {stored['model']} are not those that the atlas was built with. Build it again."
        )
    return Protocol(encoder, channels, stored["crops"], stored["illumination"])


def _with_channels(images: ImageSet, protocol: Protocol) -> tuple[ImageSet, list[Note]]:
    """Fields with the protocol's channels alone, matched in any letter case, or else as the same stain."""
    spelling = {form(name).lower(): name for form in (standard_name, str) for name in images.channels}
    own = {
        name: spelling.get(name.lower()) or spelling.get(standard_name(name).lower(), "") for name in protocol.channels
    }
    if missing := [name for name, theirs in own.items() if not theirs]:
        raise InputError(
            f"{images.fields[0].name}: its field has no {listing(missing)} channel. The model needs "
            f"{listing(protocol.channels)}, and the images have {listing(images.channels)}. See --channels."
        )
    lit = {} if protocol.illumination == "none" else own
    fields = [
        replace(
            field,
            planes={name: field.planes[theirs] for name, theirs in own.items()},
            illumination={name: field.illumination[its] for name, its in lit.items() if its in field.illumination},
        )
        for field in images.fields
    ]
    unused = tuple(name for name in images.channels if name not in own.values())
    notes = [Note("info", "Channels that the model does not take are left out", unused)] * bool(unused)
    if protocol.encoder and not protocol.nuclear:
        notes.append(Note("info", "No channel is named like a nuclear stain, such as DNA, so cells are not counted"))
    return replace(images, channels=protocol.channels, fields=fields), notes


class _Plates:
    """Each plate's calibration: its own or, for a query short of controls, that of a plate in the atlas."""

    def __init__(
        self, images: ImageSet, well_of: np.ndarray, design: Design, protocol: Protocol, job: ImageJob
    ) -> None:
        self.design, self.job, self.protocol = design, job, protocol
        self.stand_ins: dict[int, str] = {}
        self.uncontrolled: dict[str, list[str]] = {}
        self.relit: list[str] = []
        own, failures, bare, context = {}, [], {}, {}
        contexts = design.names(design.roles.within, design.context)
        for plate, rows in enumerate(track(members(design.plate[well_of]), "Measuring controls")):
            # Sorted, so that the sample does not depend on the order of the rows.
            rows = np.array(sorted(rows, key=lambda row: repr(images.fields[row].planes)))
            fields, wells = [images.fields[row] for row in rows], np.unique(well_of[rows])
            name, held = str(design.plate_names[plate]), contexts[np.unique(design.context[wells])].tolist()
            try:
                found = self._calibrate(name, fields, design.control[well_of[rows]])
            except BadImage as error:
                failures.append(error)
                continue
            own[plate], context[plate] = self._borrowed(plate, wells, found, held), held
            if not own[plate].control_fields and plate not in self.stand_ins:
                bare[plate] = f"{name or 'the plate'} with {fields[0].name}"
        if not own:
            raise InputError(f"None of the images could be used. {failures[0]}")
        batch, labels = design.batch[first_rows(design.plate)], distinct_in(design.plate, design.label)
        controlled = {plate: found for plate, found in own.items() if found.control_fields}
        for plate, name in bare.items():
            # As for features: a plate of few perturbations must not be its own reference, if that can be helped.
            peers = [its for its, found in controlled.items() if found.form == own[plate].form]
            peers = [its for its in peers if context[its] == context[plate]]
            if borrow := bool(peers and protocol.encoder) and labels[plate] < VARIED_PLATE:
                ranked = [(batch[its] != batch[plate], own[its].distance(own[plate]), its) for its in peers]
                own[plate] = own[plate].with_controls_of(own[min(ranked)[-1]])
            source = "the controls of the most similar plate" if borrow else "all their wells"
            self.uncontrolled.setdefault(source, []).append(name)
        self.records = [
            {"name": str(design.plate_names[plate]), "contexts": context[plate]} | asdict(found)
            for plate, found in own.items()
        ]
        # No field of a plate that failed can be read, so which calibration it is given does not matter.
        self.used = [own.get(plate, own[min(own)]) for plate in range(len(design.plate_names))]

    def _calibrate(self, name: str, fields: list[Field], control: np.ndarray) -> Calibration:
        """Too few new fields to estimate their lighting take that of the atlas's most similar plate."""
        estimate, channels, stored = self.protocol.illumination == "auto", self.protocol.channels, self.job.stored
        found = calibrate(fields, control, channels, estimate)
        held = [(plate["name"] != name, Calibration.restore(plate)) for plate in (stored["plates"] if stored else ())]
        held = [each for each in held if each[1].size == found.size]
        if not (estimate and held and len(fields) < FEWEST_FIELDS) or all(field.illumination for field in fields):
            return found
        self.relit.append(name)
        nearest = min(held, key=lambda each: (each[0], each[1].distance(found)))[1]
        return calibrate(fields, control, channels, estimate, nearest.lighting)

    def _borrowed(self, plate: int, wells: np.ndarray, own: Calibration, contexts: list[str]) -> Calibration:
        atlas, stored, name = self.job.atlas, self.job.stored, self.design.plate_names[plate]
        if not (atlas and stored and self.job.borrow):
            return own
        enough = self.design.control[wells].sum() >= FEWEST_CONTROLS and own.control_fields
        held = {p["name"]: Calibration.restore(p) for p in stored["plates"] if set(contexts) <= set(p["contexts"])}
        if enough or not held or (atlas.roles.control is None and len(wells) >= VARIED_PLATE):
            return own
        self.stand_ins[plate] = nearest = min(
            held, key=lambda its: (held[its].types != own.types, its != name, held[its].distance(own))
        )
        return own if own.control_fields and nearest != name else held[nearest]

    def columns(self) -> dict[str, Any]:
        names = [self.stand_ins.get(plate) for plate in self.design.plate.tolist()]
        return {STAND_IN: np.array(names, object)} if self.stand_ins else {}

    def notes(self) -> list[Note]:
        lead = "Plates with no image of a negative control (see --control) are normalised by"
        notes = [Note("warning", f"{lead} {source}", tuple(names)) for source, names in self.uncontrolled.items()]
        # Measured cells keep their own units.
        notes = notes if self.protocol.encoder else []
        if self.relit:
            reason = f"With under {FEWEST_FIELDS} fields, the lighting is taken from the atlas's most similar plate"
            notes.append(Note("info", reason, tuple(self.relit)))
        sizes = {tuple(plate["size"]) for plate in (self.job.stored or {}).get("plates", ())}
        if odd := tuple(plate["name"] for plate in self.records if sizes and plate["size"] not in sizes):
            reason = "The images are of another size than the atlas's. Check that a pixel covers the same distance"
            notes.append(Note("warning", reason, odd))
        return notes
