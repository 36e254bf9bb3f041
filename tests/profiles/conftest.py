import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def plate():
    """Makes a small plate of six wells, with values that its seed decides."""

    def make(name="P1", seed=0, **metadata):
        wells = ["A01", "A02", "A03", "B01", "B02", "B03"]
        values = np.random.default_rng(seed).normal(0, 100, (6, 3)).round(2)
        columns = {"Metadata_Plate": name, "Metadata_Well": wells}
        columns |= {f"Metadata_{column}": cells for column, cells in metadata.items()}
        return pd.DataFrame(columns).join(pd.DataFrame(values, columns=["Cells_Area", "Nuclei_Shape", "emb_0"]))

    return make


@pytest.fixture
def save(tmp_path):
    """Writes text or a frame to a path under the test's folder."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        elif name.endswith(".parquet"):
            content.to_parquet(path)
        elif name.endswith(".xlsx"):
            content.to_excel(path, index=False)
        else:
            content.to_csv(path, index=False, sep="," if ".csv" in name else "\t")
        return path

    return write


@pytest.fixture
def noted():
    """Gives the items of a table's notes that have these words, and fails if none has."""

    def items(profiles, words):
        notes = [note for note in profiles.notes if words in note.reason or words == note.kind]
        assert notes, f"no note says {words!r}: {list(map(str, profiles.notes))}"
        return [item for note in notes for item in note.items]

    return items
