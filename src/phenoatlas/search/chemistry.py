"""How alike compounds are in structure."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, check_installed, listing
from phenoatlas.profiles.annotation_names import SMILES_KEYS
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import matching


def tanimoto(queries: pd.DataFrame, atlas: pd.DataFrame, rows: np.ndarray, limit: float, enough: int) -> np.ndarray:
    """Between each query's ECFP4 and those of its rows of the atlas, as far as `enough` are within the limit.

    NaN is a row not reached or without a valid structure.
    """
    check_installed("--max-tanimoto", "chemistry", ["rdkit"])
    from rdkit import Chem, DataStructs, rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    generator = GetMorganGenerator(radius=2, fpSize=2048)

    @cache
    def fingerprint(smiles: str) -> Any:
        with rdBase.BlockLogs():
            molecule = Chem.MolFromSmiles(smiles) if smiles else None
        # A counter-ion says nothing of the scaffold.
        return molecule and generator.GetFingerprint(
            max(Chem.GetMolFrags(molecule, asMols=True), key=Chem.Mol.GetNumAtoms)
        )

    theirs, own = _smiles(atlas, "The atlas"), list(map(fingerprint, _smiles(queries, "The query")))
    if all(each is None for each in own):
        raise InputError(f"--max-tanimoto needs a valid SMILES for {listing(queries['match'], 4)}.")
    likeness = np.full(rows.shape, np.nan)
    for number in np.flatnonzero([each is not None for each in own]):
        found = 0
        for place, row in enumerate(rows[number]):
            if (other := fingerprint(theirs[row])) is not None:
                likeness[number, place] = DataStructs.TanimotoSimilarity(own[number], other)
                if (found := found + (likeness[number, place] <= limit)) == enough:
                    break
    return likeness


def _smiles(table: pd.DataFrame, whose: str) -> np.ndarray:
    for column in matching(table, SMILES_KEYS):
        return as_text(table[column])
    raise InputError(f"{whose} has no SMILES column, which --max-tanimoto needs. Add one with --annotations.")
