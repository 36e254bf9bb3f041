"""A fixed library of drug-like molecules whose structure decides what they do to simulated cells."""

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError

# A mechanism's two pharmacophores are borrowed from real drugs of that kind. Then comes a group that does nothing.
GROUPS = {
    "tubulin": ("C(=O)c7cc(OC)c(OC)c(OC)c7", "NC(=O)OC", "C"),
    "pi3k": ("N7CCOCC7", "C=C7SC(=O)NC7=O", "CO"),
    "hdac": ("C=CC(=O)NO", "C(=O)Nc7ccccc7N", "OCC"),
    "mitochondria": ("NC(=N)NC(=N)N", "NN=C(C#N)C#N", "C(C)C"),
    "dna_damage": ("N(CCCl)CCCl", "NC(=O)N(N=O)CCCl", "C(N)=O"),
    "lysosome": ("NC(C)CCCN(CC)CC", "CCCN(C)C", "C(=O)O"),
    "proteasome": ("C(=O)NC(CC(C)C)B(O)O", "C(=O)NC(CC(C)C)C=O", "S(C)(=O)=O"),
    "rock": ("S(=O)(=O)N7CCCNCC7", "NC(=O)C7CCC(C(C)N)CC7", "CC#N"),
}
# The group goes first and the tail second. Mechanism is independent of both, so it carries across a scaffold split.
CORES = (
    "c1cc({})ccc1{}", "c1cc({})cnc1{}", "c1nc({})cnc1{}", "c1cc({})nc({})n1", "c1cc({})nnc1{}", "c1cc({})sc1{}",
    "c1cc({})oc1{}", "c1nc({})sc1{}", "c1nc({})oc1{}", "Cn1nc({})cc1{}", "n1nc({})sc1{}", "n1oc({})nc1{}",
    "c1cc2cc({})ccc2cc1{}", "c1cc2cc({})ccc2nc1{}", "c1nc2cc({})ccc2c({})n1", "c1nc2cc({})ccc2nc1{}",
    "c1[nH]c2ccc({})cc2c1{}", "n1[nH]c2ccc({})cc2c1{}", "c1cc({})cc2[nH]c({})nc12", "c1cc({})cc2sc({})nc12",
    "c1cc({})cc2cc({})oc12", "O=c1oc2cc({})ccc2cc1{}", "Cn1cnc2c({})nc({})nc12", "c1cc({})cn2cc({})nc12",
    "c1cc2c({})nc({})nc2s1", "c1cc({})cc2c1[nH]c1ccc({})cc12", "C1Cc2cc({})ccc2CC1{}", "C1CC({})CCC1{}",
)  # fmt: skip
TAILS = (
    "-c8ccc({})cc8", "Cc8cccc({})c8", "Oc8ccc({})cc8", "Nc8ccc({})cn8", "C(=O)Nc8ccc({})cc8", "Sc8ncc({})cn8",
    "NS(=O)(=O)c8ccc({})cc8", "C#Cc8cccc({})c8", "N8CCC({})CC8", "C(=O)N8CC({})C8", "-n8cc({})cn8", "OCC8CCC({})CC8",
    "NCc8ccc({})s8", "N8CCN(c9ccc({})cc9)CC8", "-c8nc9ccc({})cc9o8", "NC(=O)C8CC8{}",
)  # fmt: skip
# Hansch's lipophilicity constants: the greasier the substituent, the more potent the compound.
SUBSTITUENTS = {"O": -0.67, "C#N": -0.57, "OC": -0.02, "F": 0.14, "C": 0.56, "Cl": 0.71, "C(F)(F)F": 0.88}
_VARIANTS = (len(CORES), len(TAILS), len(SUBSTITUENTS))
_ORDER = [(group, name if i < 2 else "") for name, groups in GROUPS.items() for i, group in enumerate(groups)]
LIBRARY_SIZE = len(_ORDER) * len(CORES) * len(TAILS) * len(SUBSTITUENTS)


def molecules(first: int, count: int) -> pd.DataFrame:
    """A run of the library: `name`, `smiles`, `mechanism` (blank if inactive), `core`, `tail` and `lipophilicity`."""
    if first < 0 or first + count > LIBRARY_SIZE:
        raise InputError(
            f"The library has compounds 0 to {LIBRARY_SIZE - 1:,}, not {first:,} to {first + count - 1:,}."
        )
    variants = np.tile(np.arange(np.prod(_VARIANTS)), (len(_ORDER), 1))
    variants = np.random.default_rng(0).permuted(variants, axis=1).T.ravel()
    rows = []
    for number in range(first, first + count):
        group, mechanism = _ORDER[number % len(_ORDER)]
        core, tail, choice = np.unravel_index(variants[number], _VARIANTS)
        substituent, lipophilicity = list(SUBSTITUENTS.items())[choice]
        smiles = CORES[core].format(group, TAILS[tail].format(substituent))
        rows.append((f"compound_{number + 1:05d}", smiles, mechanism, core, tail, lipophilicity))
    return pd.DataFrame(rows, columns=["name", "smiles", "mechanism", "core", "tail", "lipophilicity"])
