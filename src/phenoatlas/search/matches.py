"""The answer to a query: matches, how unusual they are, what they suggest and why they match."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError, listing
from phenoatlas.profiles.annotation_names import MECHANISM_KEYS, NAME_KEYS
from phenoatlas.profiles.blocks import members
from phenoatlas.profiles.design import as_text
from phenoatlas.profiles.names import matching, short
from phenoatlas.profiles.step import numbers_in
from phenoatlas.search.drivers import drivers
from phenoatlas.search.index import KEY, Index, Perturbations

# How far down the ranking to look: for voters, and for matches that are chemically unlike.
CANDIDATES, CHEMICAL_CANDIDATES = 100, 2000
VOTERS, VOTER_P_VALUE, VOTE_TEMPERATURE = 10, 0.05, 0.1


class _Candidates(NamedTuple):
    """A row a query, best first."""

    rows: np.ndarray
    similarity: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


def find_matches(index: Index, queries: Perturbations, top: int, max_tanimoto: float | None, own: bool) -> pd.DataFrame:
    """The best matches within each query's context. Queries that are the index's `own` do not match themselves."""
    contexts = numbers_in(index.context_names, queries.context_names)
    if (contexts < 0).any():
        missing, known = queries.context_names[contexts < 0], index.context_names
        raise InputError(f"The atlas has no perturbation in the context {listing(missing)}, only in {listing(known)}.")
    tables = []
    for context, numbers in zip(contexts, members(queries.context), strict=True):
        some = queries.take(numbers)
        found = _candidates(index, some, context, top + (CHEMICAL_CANDIDATES if max_tanimoto else CANDIDATES), own)
        table = _table(index, some, found, top, max_tanimoto)
        tables.append(table.set_axis(numbers[table.index]))
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True)


def _candidates(index: Index, queries: Perturbations, context: int, count: int, own: bool) -> _Candidates:
    rows, similarity = index.nearest(queries.vectors, context, count)
    if own:
        itself = index.table[KEY].to_numpy()[rows] == queries.table[KEY].to_numpy()[:, None]
        others = np.argsort(itself, kind="stable")[:, :-1]
        rows, similarity = (np.take_along_axis(values, others, 1) for values in (rows, similarity))
    p_value = index.p_values(similarity, context)
    # Benjamini-Hochberg over all of the context, of which these are the smallest p-values.
    scaled = p_value * (np.sum(index.context == context) - own) / np.arange(1, rows.shape[1] + 1)
    return _Candidates(rows, similarity, p_value, np.minimum.accumulate(scaled[:, ::-1], 1)[:, ::-1].clip(max=1))


def _table(index: Index, queries: Perturbations, found: _Candidates, top: int, limit: float | None) -> pd.DataFrame:
    """Indexed by the query's number."""
    kept, chemistry = np.ones(found.rows.shape, bool), {}
    if limit:
        from phenoatlas.search.chemistry import tanimoto

        chemistry["tanimoto"] = likeness = tanimoto(queries.table, index.table, found.rows, limit, top)
        kept = likeness <= limit
    rank = kept.cumsum(1)
    query, place = chosen = np.nonzero(kept & (rank <= top))
    rows, names = found.rows[chosen], as_text(queries.table["match"])
    for column in queries.roles.within:
        names = names + f" ({short(column)} " + as_text(queries.table[column]) + ")"
    matches = index.table.iloc[rows].drop(columns=KEY).reset_index(drop=True)
    lead = {"query": names[query], "rank": rank[chosen], "match": matches.pop("match")}
    measures = {"match_p_value": found.p_value, "match_q_value": found.q_value, **chemistry}
    about = {name: values[query, place] for name, values in measures.items()}
    about |= drivers(queries.patterns[query], index.patterns[rows], index.features)
    about |= {name: values[query] for name, values in _votes(index, queries, found).items()}
    about |= {name: values.to_numpy()[query] for name, values in queries.table.filter(["unaligned"]).items()}
    parts = [pd.DataFrame(lead | {"similarity": found.similarity[chosen]}), matches, pd.DataFrame(about)]
    return pd.concat(parts, axis=1).set_axis(query)


def _votes(index: Index, queries: Perturbations, found: _Candidates) -> dict[str, np.ndarray]:
    """Each query's likeliest mechanism or target, by its closest annotated matches of other compounds."""
    roles = index.roles
    votes: dict[str, np.ndarray] = {}
    similarity, eligible = found.similarity[:, :CANDIDATES], found.p_value[:, :CANDIDATES] <= VOTER_P_VALUE
    rows, places = np.unique(found.rows[:, :CANDIDATES], return_inverse=True)
    naming = [*roles.compound[-1:], *matching(index.table, NAME_KEYS)[:1]]
    for column in (column for column in dict.fromkeys(naming) if column in queries.table):
        own = queries.table[column].fillna("").to_numpy()[:, None]
        eligible &= (index.table[column].iloc[rows].fillna("").to_numpy()[places] != own) | (own == "")
    for column in [column for column in matching(index.table, MECHANISM_KEYS) if column not in roles.label][:2]:
        terms = as_text(index.table[column].iloc[rows])[places]
        ballots = zip(terms, similarity, eligible & (terms != ""), strict=True)
        winners, support = zip(*(_vote(text[voting], near[voting]) for text, near, voting in ballots), strict=True)
        name = f"likely_{short(column)}"
        votes |= {name: np.array(winners, object), f"{name}_support": np.array(support)}
    return votes


def _vote(annotations: np.ndarray, similarity: np.ndarray) -> tuple[str | None, float]:
    """The term with the most weight, and the share of the weight that has it."""
    weights = np.exp(similarity[:VOTERS] / VOTE_TEMPERATURE).tolist()
    tally: dict[str, float] = {}
    for text, weight in zip(annotations, weights, strict=False):
        for term in dict.fromkeys(filter(None, map(str.strip, text.split("|")))):
            tally[term] = tally.get(term, 0) + weight
    best = max(tally.values(), default=0)
    return "|".join(term for term in tally if tally[term] == best) or None, best / sum(weights) if tally else np.nan
