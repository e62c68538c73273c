"""A few columns of whole numbers: a panel of genes is counts, and a rig's readings are values."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import unbraid as ub

ROWS = 3_000
LABELS = np.arange(ROWS) % 3


def normalize(values, labels=LABELS, **options):
    return ub.read(values, context=labels, **options).preparation.normalize


def panel(genes, depth_spread=0.3, seed=0):
    rng = np.random.default_rng(seed)
    depth = rng.lognormal(0, depth_spread, (ROWS, 1))
    return rng.poisson(depth * rng.lognormal(4, 1, genes) * rng.gamma(8, 1 / 8, (ROWS, genes)))


def lamps(raised, seed=0):
    """Six sensors of three lamps. Like counts, they rise together and vary by over their means."""
    rng = np.random.default_rng(seed)
    settings = rng.uniform(0, 85, (ROWS, 3)) * [1, 0.6, 0.2]
    settings[raised, 0] += 170
    return (settings @ (rng.uniform(0.5, 1, (3, 6)) * [90, 30, 12, 4, 4, 1])).round()


@pytest.mark.parametrize("genes", [6, 12, 19])
def test_a_panel_of_deep_counts_is_counts(genes):
    counts = panel(genes)
    counts[::100] = 0
    assert normalize(counts) == "counts"
    assert normalize(counts, np.arange(ROWS) // 5) == "counts"


def test_a_panel_among_metadata_and_in_a_pooled_screen_is_counts():
    table = pd.DataFrame(panel(8)).add_prefix("g")
    metadata = pd.DataFrame(np.random.default_rng(1).random((ROWS, 4))).add_prefix("qc")
    assert normalize(table.join(metadata), features=list(table)) == "counts"
    assert normalize(table, None, guides=metadata > 0.7) == "counts"


def test_too_few_genes_to_give_a_depth_stay_values():
    assert normalize(panel(4)) == "none"


def test_only_a_table_of_genes_stands_in_for_a_depth():
    counts = panel(10, depth_spread=0)
    assert normalize(counts) == "none"
    assert normalize(ad.AnnData(counts)) == "counts"


@pytest.mark.parametrize("container", [np.asarray, ad.AnnData])
def test_a_rigs_readings_stay_values_however_far_a_context_moves_them(container):
    raised = np.arange(ROWS) < 40
    assert normalize(container(lamps(raised)), raised) == "none"


def test_a_rigs_readings_stay_values_where_labels_mix_its_settings():
    assert normalize(lamps(np.arange(ROWS) < 15)) == "none"


def test_a_small_table_is_not_skewed_by_chance():
    for seed in range(10):
        level = np.random.default_rng(seed).normal(5_000, 100, (60, 1))
        assert normalize(ad.AnnData((level * np.arange(1, 7)).round()), LABELS[:60]) == "none"
