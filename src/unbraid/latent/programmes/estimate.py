"""The gene-set estimator from top to bottom: effects, programmes, graph, cuts, latents."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from unbraid.base.arrays import Bools, Floats, Ints, runs
from unbraid.base.errors import InputError
from unbraid.latent.programmes import cuts, dense
from unbraid.latent.programmes.detect import CONTEXTS_AT_ONCE, LEAST_FEATURES, by_rank
from unbraid.latent.programmes.find import Programmes, ScreenEffects, find_programmes
from unbraid.latent.programmes.noise import Noise, shared_noise, solved
from unbraid.latent.programmes.readoff import noise_terms, read_off
from unbraid.latent.programmes.search import Graph, edge_charge, find_graph
from unbraid.latent.result.solution import ContextResults, Solution
from unbraid.numerics.contrasts import Contrasts
from unbraid.numerics.fdr import q_values
from unbraid.numerics.misfit import Departure

# Effects are sparse if the median feature's, net of noise, is less than this share of
# what dense Gaussian effects of the same size would give. Laplace effects give 0.53.
SPARSE_EFFECTS = 0.45
FEWEST_FOR_GENE_SETS = 24  # among fewer, the median says little, and there is no room for gene sets
LEAST_EFFECT_VARIANCE = 1e-4  # of an effect, over its feature's typical one
SPARE_FACTORS = 20  # for what varies between rows but no context moves
FORCED = "{} moves no programme of its own, and has a latent only because one was asked for."
SUM = (
    "{} is seen only in combinations of parts that were never run alone. It may be several "
    "latents, of which the two share one."
)


@dataclass(frozen=True)
class Within:
    """What rows add to effects."""

    mean: Floats  # (p,) in the control
    pooled: Floats  # (p, p) the covariance within contexts
    rows: float
    summarize: cuts.Summarize | None  # a pass over them
    counts: dense.Counts | None = None


@dataclass(frozen=True)
class ProgrammeEstimate:
    solution: Solution
    results: ContextResults
    own_moved: Bools  # (K,) the contexts that move a feature that they aim at
    apart: Floats  # (K, p) the effects on single features, beyond the programmes; mostly 0
    on_dense: Bools  # (K,) the contexts that hit only programmes with no gene set
    on_sums: Bools  # (K,) those that hit only programmes which may be sums of several
    forced: Bools  # (K,) those that have a programme only because so many were asked for
    beyond: Bools  # (K,) the contexts that hit a programme which was not kept


def are_sparse(contrasts: Contrasts, fdr: float) -> bool:
    """Whether the contexts that move anything leave most features alone."""
    scores = contrasts.z_scores
    if not np.isfinite(scores).all():
        return False
    squares = scores[by_rank(scores, 1) * len(scores) < fdr] ** 2
    typical = np.median(squares, axis=1) / chdtri(1, 0.5) - 1
    return bool(typical.sum() < SPARSE_EFFECTS * np.sum(squares.mean(axis=1) - 1))


def estimate_programmes(
    contrasts: Contrasts,
    aimed: Bools,
    parts: Mapping[int, tuple[int, ...]],
    within: Within | None,
    *,
    fdr: float,
    interventions: str,
    most: int | None,
    least_p_values: Floats | float = 0.0,
    may_abstain: bool = False,
) -> ProgrammeEstimate | None:
    """The arrays are those of `ScreenEffects`. At most the `most` strongest programmes stay.

    If it `may_abstain`, it returns None where gene sets have nothing to say.
    """
    unknown, contrasts = np.isinf(contrasts.variance), _with_finite_errors(contrasts)
    noise = _noise(contrasts, within, fdr)
    screen = ScreenEffects(contrasts, aimed, unknown, parts, noise.factors, least_p_values)
    found = find_programmes(screen, fdr, most)
    if may_abstain and _crowded(len(found.single), aimed):
        return None  # before the search, which is slowest among so many
    graph = find_graph(found.profiles)
    if may_abstain and graph.sparse.size and not graph.sparse.any():
        return None
    terms = noise_terms(
        graph.total.mean * found.unit,
        graph.total.variance * found.unit**2,
        noise,
        within.pooled if within else None,
    )
    if found.forced.any() and not np.all(terms.variances > 0):
        raise InputError(
            f"`n_latents` asks for {most}, one for each context, but beyond their own targets the "
            "contexts move too few features to tell so many apart. Leave `n_latents` out."
        )
    cut = cuts.whole_cuts(len(graph.weights))
    if within and within.summarize and graph.weights.size:
        change = cuts.measure_change(within.summarize, terms.unmixing, _node_of(found))
        cut = cuts.find_cuts(change, terms.variances, graph.weights)
    if within and within.counts and len(graph.sparse) > 1 and not graph.sparse.all():
        graph = _with_dense_children(screen, found, graph, noise, within.counts)
    if interventions == "perfect":
        cut = replace(cut, share=np.ones_like(cut.share))
    mean = within.mean + found.rebased.baseline if within else np.zeros(len(found.unit))
    doubts, soft = _doubts(found), interventions == "soft"
    solution = read_off(mean, noise, terms, graph, found.strengths, doubts, cut, soft=soft)
    judged = _judged(screen, noise, found, graph, solution, fdr)
    singles = np.count_nonzero(judged.apart.any(axis=0) & ~aimed.any(axis=0))
    return None if may_abstain and _crowded(len(found.single) + int(singles), aimed) else judged


def _crowded(things: int, aimed: Bools) -> bool:
    """Without features enough for each thing that moves to have a gene set, the latents may be
    single features."""
    free = int(np.sum(~aimed.any(axis=0)))
    return LEAST_FEATURES * things > free or LEAST_FEATURES * free < aimed.shape[1]


def _node_of(found: Programmes) -> Ints:
    """(K,) the one programme that each context hits."""
    hits, main = np.count_nonzero(found.strengths, axis=1), np.abs(found.strengths).argmax(axis=1)
    return np.select([found.beyond | (hits > 1), hits == 1], [cuts.SEVERAL, main], cuts.UNHIT)


def _with_dense_children(
    screen: ScreenEffects, found: Programmes, graph: Graph, noise: Noise, counts: dense.Counts
) -> Graph:
    node_of, control = _node_of(found), screen.contrasts.control
    # Cells that escape a context also differ from the rest in the features that it moves apart.
    used = np.count_nonzero((screen.aimed | found.strays)[node_of >= 0], axis=0) == 0
    unmixing = dense.blind_unmixing(found.profiles.values * found.unit, noise, used)
    if unmixing is None:
        return graph
    change = dense.change_in_counts(counts, unmixing, node_of, control)
    return dense.with_cut_edges(graph, change, edge_charge(found.profiles))


def _doubts(found: Programmes) -> list[str]:
    """For each programme, why it is not identified, or nothing."""
    reasons = np.select([found.forced, ~found.single], [FORCED, SUM], "")
    return [str(reason).format(f"{{{j}}}") for j, reason in enumerate(reasons)]


def _with_finite_errors(contrasts: Contrasts) -> Contrasts:
    """An unknown effect gets its feature's typical error, and none is far below that: a feature
    that happens to be constant in a context is not known exactly."""
    known = np.isfinite(contrasts.variance) & (contrasts.variance > 0)
    logs = np.log(contrasts.variance, out=np.zeros(known.shape), where=known)
    typical = np.exp(logs.sum(axis=0) / np.maximum(known.sum(axis=0), 1))
    variance = np.maximum(contrasts.variance, LEAST_EFFECT_VARIANCE * typical)
    return replace(contrasts, variance=np.where(np.isinf(variance), typical, variance))


def _noise(contrasts: Contrasts, within: Within | None, fdr: float) -> Noise:
    if within is None:
        errors = np.sqrt(np.median(contrasts.std_error**2, axis=0))
        return Noise(errors, np.zeros((len(errors), 0)))
    moving = int(np.sum(by_rank(contrasts.z_scores, LEAST_FEATURES) < fdr))
    return shared_noise(within.pooled, within.rows, SPARE_FACTORS + moving)


def _judged(
    screen: ScreenEffects,
    noise: Noise,
    found: Programmes,
    graph: Graph,
    solution: Solution,
    fdr: float,
) -> ProgrammeEstimate:
    """Test each context, size its effect, and find what the programmes leave of it."""
    contrasts, aimed = screen.contrasts, screen.aimed
    effects, scores = found.rebased.effects, found.rebased.scores
    moved, hit = found.movement, np.count_nonzero(found.strengths, axis=1) > 0
    others = np.arange(len(hit)) != contrasts.control
    q = q_values(np.where(others, moved.anything, np.nan))
    own_moved = q_values(np.where(aimed.any(axis=1), moved.own, np.nan)) < fdr
    left = effects - found.strengths @ (graph.total.mean * found.unit)
    squares, widths = np.empty((3, 1, len(hit))), np.empty(len(hit))
    for run in runs(len(hit), CONTEXTS_AT_ONCE):
        errors = np.sqrt(contrasts.variance[run] + found.rebased.variance)
        moves = scores[run] * ~(hit[run, None] & (aimed[run] | found.strays[run]))
        precision = ~screen.left_out[run] / errors
        for square, z in zip(
            squares, (moves, effects[run] * precision, left[run] * precision), strict=True
        ):
            square[0, run] = np.vecdot(solved(noise.factors, noise.own, z), z)
        widths[run] = np.median(errors / noise.spread, axis=1)
    degrees = np.full(squares.shape[1:], float(scores.shape[1]))
    sizes = np.sqrt(Departure(squares[0], degrees, degrees).size) * widths
    before, after = (Departure(v[:, hit], degrees[:, hit], degrees[:, hit]) for v in squares[1:])
    explained, fit_p_values = np.full((2, len(hit)), np.nan)
    explained[hit], fit_p_values[hit] = after.explained(before), after.p_values
    placed = hit | found.beyond
    alone = (np.abs(scores) > np.sqrt(chdtri(1, fdr / aimed.shape[1]))) & (q < fdr)[:, None]
    apart = aimed & own_moved[:, None] | np.where(placed[:, None], found.strays, alone)
    # What is neither in a programme nor on any one feature had to pass for the whole family.
    unplaced = others & ~placed & ~apart.any(axis=1)
    q = np.where(unplaced & (q < fdr), np.minimum(moved.anything * others.sum(), 1).clip(fdr), q)
    results = ContextResults(
        control=contrasts.control,
        q_values=q,
        combinations=frozenset(screen.parts),
        effect_sizes=np.where(others, sizes, np.nan),
        explained=explained,
        fit_p_values=fit_p_values,
        distortion=np.zeros(len(hit)),
    )
    on_dense = hit & ~found.strengths[:, graph.sparse].any(axis=1)
    on_sums = hit & ~found.strengths[:, found.single].any(axis=1)
    forced = hit & found.strengths[:, found.forced].any(axis=1)
    left *= apart
    return ProgrammeEstimate(
        solution, results, own_moved, left, on_dense, on_sums, forced, found.beyond
    )
