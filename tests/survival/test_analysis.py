from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, false_discovery_control
from statsmodels.duration.hazard_regression import PHReg

import unbraid as ub
from unbraid.survival.hazards import Cohort
from unbraid.survival.scores import best_reading


def test_a_planted_hazard_is_found_on_its_latent(study):
    planted = ub.metrics.match_latents(study.model, study.truth)[0]
    for seed in range(5):
        result = study.analyze(*study.cohort(seed))
        assert result.associated[0] == planted
        assert abs(result.latents.loc[planted, "coefficient"]) == pytest.approx(0.5, abs=0.25)


def test_no_hazard_is_seldom_a_finding(study):
    result, cohorts = study.analyze(*study.cohort(n=150)), 600
    shuffled = (Cohort(result.outcomes.sample(frac=1, random_state=k), ()) for k in range(cohorts))
    found = sum(cohort.test_each(result.scores)["q_value"].min() < 0.1 for cohort in shuffled)
    assert found <= binom.ppf(0.95, cohorts, 0.1)


def test_the_joint_model_agrees_with_statsmodels(study):
    result = study.analyze(*study.cohort())
    time, event = result.outcomes["time"], result.outcomes["event"]
    expected = PHReg(time, result.scores, event, ties="efron").fit().pvalues
    found = result.latents.loc[result.scores.columns, "joint_p_value"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_coefficients_agree_with_lifelines(study):
    lifelines = pytest.importorskip("lifelines")
    result = study.analyze(*study.cohort())
    for name, row in result.latents.iterrows():
        table = result.outcomes.assign(score=result.scores[name])
        fit = lifelines.CoxPHFitter().fit(
            table, "time", "event", fit_options={"precision": 1e-12, "r_precision": 1e-15}
        )
        assert row["coefficient"] == pytest.approx(fit.params_["score"], abs=1e-5)
        assert row["std_error"] == pytest.approx(fit.standard_errors_["score"], abs=1e-5)
        assert row["high"] == pytest.approx(fit.summary["exp(coef) upper 95%"].item(), rel=1e-4)
    expected = false_discovery_control(result.latents["p_value"])
    np.testing.assert_allclose(result.latents["q_value"], expected)


def test_single_genes_and_covariates_agree_with_statsmodels(study):
    genes, outcomes = study.cohort()
    genes.iloc[:7, 0] = np.nan
    result = study.analyze(genes, outcomes, covariates=["age", "stage"])
    beside = np.c_[outcomes["age"], outcomes["stage"] == "I", outcomes["stage"] == "II"]
    for name in genes.columns[:2]:
        design = np.c_[genes[name] / genes[name].std(), beside]
        fit = PHReg(outcomes["time"], design, outcomes["dead"], ties="efron", missing="drop").fit()
        assert result.genes.loc[name, "coefficient"] == pytest.approx(fit.params[0], abs=1e-7)


def test_the_share_carried_is_what_a_regression_on_the_truth_explains(study):
    genes, outcomes = study.cohort(n=5000)
    latents = study.truth.sample(1, 100, n_control=5000).latents.iloc[:5000]
    result = study.analyze(genes.iloc[:, :8], outcomes)
    for node, name in enumerate(ub.metrics.match_latents(study.model, study.truth)):
        design, latent = np.c_[np.ones(5000), genes.iloc[:, :8]], latents.iloc[:, node]
        best = 1 - np.linalg.lstsq(design, latent)[1][0] / (5000 * latent.var())
        reached = np.corrcoef(result.scores[name], latent)[0, 1] ** 2
        assert reached == pytest.approx(best, abs=0.03)
        assert result.latents.loc[name, "share"] == pytest.approx(best, abs=0.05)
    assert (result.latents["share_all_genes"] > result.latents["share"]).all()
    assert "The cohort has 8 of the model's 30 features" in str(result)
    assert any("carry only" in caution for caution in result.cautions)


def test_a_gap_is_the_same_as_lacking_the_gene():
    rng = np.random.default_rng(0)
    mixing, values = rng.standard_normal((6, 2)), rng.standard_normal((3, 6))
    covariance, kept = mixing @ mixing.T + np.eye(6), [0, 2, 3, 5]
    without = best_reading(values[:, kept], covariance[np.ix_(kept, kept)], mixing[kept])
    values[1, [1, 4]] = np.nan
    np.testing.assert_allclose(
        best_reading(values, covariance, mixing).scores[1], without.scores[1]
    )


def test_a_model_without_noise_reads_its_latents_whole(study):
    truth = ub.simulate.latent(n_latents=3, n_features=8)
    exact = replace(study, truth=truth, model=ub.fit_latent(truth.exact()))
    result = exact.analyze(*exact.cohort())
    np.testing.assert_allclose(result.latents["share"], 1, atol=1e-5)
    assert result.associated[0] == ub.metrics.match_latents(exact.model, truth)[0]


def test_confounders_are_tested_too(study, tmp_path):
    truth = ub.simulate.confounded(8, 2)
    rows = truth.sample(400)
    model = ub.fit_confounded(rows.experiment())
    rng = np.random.default_rng(0)
    outcomes = pd.DataFrame({"time": rng.exponential(np.exp(rows.latents["h1"][:400])), "dead": 1})
    result = replace(study, model=model).analyze(rows.table[:400], outcomes)
    likeness = np.abs(
        np.corrcoef(result.scores[result.associated[0]], result.outcomes["time"].rank())
    )
    assert likeness[0, 1] > 0.4
    result.write(tmp_path)
    assert "survival" in (tmp_path / "survival_graph.svg").read_text()


def test_labels_stay_text_in_every_file(study, tmp_path):
    labels = ["<b>", 'a"b', "=1+1", "$x^$/CD28"]
    rows = study.truth.sample(600, seed=1).table
    rows["context"] = rows["context"].replace(dict(zip(study.truth.Bk, labels, strict=True)))
    model = ub.fit_latent(ub.read(rows, context="context", control="control"))
    result = replace(study, model=model).analyze(*study.cohort())
    result.write(tmp_path)
    for name, shown in [("forest", labels), ("kaplan_meier", result.associated)]:
        assert set(shown) <= set(ElementTree.parse(tmp_path / f"{name}.svg").getroot().itertext())
    assert "'=1+1" in set(pd.read_csv(tmp_path / "survival.csv")["latent"])
    with pytest.raises(ub.InputError, match="no score for 'nothing'"):
        result.kaplan_meier_plot("nothing")


def test_the_lung_cohort(public_data):
    cells = public_data / "papalexi" / "cells.csv.gz"
    screen = pd.read_csv(cells).drop(columns=["grna", "grna_frac"])
    model = ub.fit_latent(
        ub.read(screen, context="target", control="non-targeting", batch="bio_rep")
    )
    cohort = public_data / "tcga-luad" / "tcga_luad_all_clean.csv.zip"
    result = ub.survival.analyze(
        model, cohort, cohort, time="survival_months", event="censorship", event_value=0
    )
    assert (result.n_patients, result.n_events, len(result.genes)) == (453, 158, 41)
    assert any("carry only" in caution for caution in result.cautions)

    # Xena's table has dots in its ids, normal samples, and days for months.
    xena = public_data / "tcga-luad" / "TCGA-LUAD.survival.tsv"
    other = ub.survival.analyze(model, cohort, xena, time="_OS", event="_OS_IND")
    both = other.outcomes.join(result.outcomes.add_suffix("_zip"), how="inner")
    assert len(both) == other.n_patients > 440
    assert both["time"].corr(both["time_zip"]) > 0.99
