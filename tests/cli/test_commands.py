import codecs
import inspect
import re
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from unbraid.cli import main
from unbraid.cli.fit import FILES
from unbraid.cli.use import SURVIVAL_FILES

LABELS = "--context context --control control"
NUMERICAL = {"numpy", "scipy", "pandas", "pyarrow", "matplotlib", "networkx", "anndata"}


@pytest.fixture
def table(run):
    run("simulate latent --n-latents 3 --n-features 6 --shift 2 --n-inert 1 -n 400 -o sim")
    return pd.read_csv("sim/simulated.csv")


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_help_imports_no_numerical_library():
    lines = [["--help"], ["--version"], *([name, "--help"] for name in main.commands)]
    script = (
        "import sys; from unbraid.cli import main\n"
        f"for line in {lines}: main(line, standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert ub.__version__ in done.stdout
    assert "click" in done.stderr.split()
    assert not NUMERICAL & set(done.stderr.split())


@pytest.mark.parametrize(
    ("command", "functions"),
    [
        ("latent", lambda: [ub.read, ub.fit_latent]),
        ("confounded", lambda: [ub.read, ub.fit_confounded]),
        ("screen", lambda: [ub.read, ub.screen]),
        ("effects", lambda: [ub.read, ub.effects]),
        ("check", lambda: [ub.read, ub.check]),
        ("survival", lambda: [ub.survival.analyze]),
    ],
)
def test_every_option_of_the_library_is_there_by_its_name(command, functions):
    library = {name for function in functions() for name in inspect.signature(function).parameters}
    assert {param.name for param in main.commands[command].params} ^ library <= {
        "output",
        "format",
        "annotate",
        "gene_sets",
        "experiment",
    }


def test_the_manual_lists_every_option():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join((docs / page).read_text("utf-8") for page in ("commands.md", "survival.md"))
    for command in [*main.commands.values(), *main.commands["simulate"].commands.values()]:
        flags = [max(p.opts, key=len) for p in command.params if isinstance(p, click.Option)]
        assert set(flags) <= set(re.findall(r"--[\w-]+", manual))


def test_demo_recovers_the_graph(run):
    result = run("demo -o out")
    assert re.search(r"Identified ([1-9]) of \1 true edges, and 0 false", result.stdout)
    assert "100% of guides are grouped rightly" in result.stdout
    # Each true weight stands beside its estimate, with the same sign.
    truth = result.stdout.partition("True graph")[2]
    weights = np.array(re.findall(r"([+-]\d\.\d\d) .* ([+-]\d\.\d\d)$", truth, re.M), float)
    np.testing.assert_allclose(weights[:, 0], weights[:, 1], atol=0.2)
    assert names_in("out") >= {
        "report.html",
        "effects.csv",
        "latent",
        "confounded",
        "demo_data.h5ad",
    }


def test_demo_writes_nothing_unless_asked(run, monkeypatch):
    monkeypatch.setitem(sys.modules["unbraid.cli.demo"].SIZES, "n_features", 100)
    assert "--output DIR" in run("demo").stderr
    assert not names_in(".")


def test_latent_gives_the_library_s_model(run, table):
    result = run(f"latent sim/simulated.csv {LABELS} --bootstrap 2 --seed 4 -o out")
    model = ub.fit_latent(ub.read(table, context="context", control="control"), bootstrap=2, seed=4)
    pd.testing.assert_frame_equal(ub.load("out/model.json").edges, model.edges)
    assert len(model.edges) == len(pd.read_csv("sim/true_edges.csv"))
    assert names_in("out") == set(FILES) - {"enrichment.csv"}
    assert model.headline() in result.stdout
    assert "Wrote" in result.stderr
    assert "Wrote" not in result.stdout


def test_several_files_and_both_ways_to_give_a_list(run, table):
    table["context"] = table["context"].replace({"guide1": "a,b"})
    files = []
    for label, rows in table.groupby("context"):
        files.append(f"{label}.csv")
        rows.drop(columns="context").to_csv(files[-1], index=False)
    lists = ["--features", "x0, x1", "--features", "x2,x4", "--exclude", '"a,b",guide2']
    run("latent --control control -o out", *files, *lists)
    model = ub.load("out/model.json")
    assert model.features == ["x0", "x1", "x2", "x4"]
    assert set(model.targets) == {"guide3", "guide4"}


def test_confounded_with_a_file_of_targets(run):
    run("simulate confounded --n-features 6 --n-confounders 1 -o sim")
    for name in ("simulated", "true_targets"):
        rows = pd.read_csv(f"sim/{name}.csv")
        rows.assign(context=rows["context"].str.replace("x", "sg")).to_csv(
            f"{name}.csv", index=False
        )
    assert "--targets" in run(f"confounded simulated.csv {LABELS} -o out", status=2).stderr
    run(f"confounded simulated.csv {LABELS} --targets true_targets.csv -o out")
    found, real = (
        pd.read_csv(file, index_col=["cause", "effect"])["weight"].sort_index()
        for file in ("out/edges.csv", "sim/true_edges.csv")
    )
    pd.testing.assert_series_equal(found, real, atol=0.1)
    run("apply out/model.json simulated.csv -o scores.csv")
    in_control = (pd.read_csv(file)[:1000] for file in ("scores.csv", "sim/true_hidden.csv"))
    reliability = ub.load("out/model.json").confounders["reliability"].item()
    assert ub.metrics.mcc(*in_control) ** 2 == pytest.approx(reliability, abs=0.05)


@pytest.mark.parametrize(
    "protocol",
    [
        "cells --variant own-genes --n-latents 2 --n-features 100 --guides 1 --n-inert 1",
        "network --n-genes 4 --n-bystanders 20",
        "planted real.csv --ignore age",
        "chain --kept 0 --kept 0.5 --misfit",
    ],
)
def test_simulate_prints_a_command_that_fits_what_it_wrote(run, protocol):
    counts = pd.DataFrame(np.random.default_rng(0).poisson(5, (1200, 60))).add_prefix("G")
    counts.assign(age=0.5, donor="a").to_csv("real.csv")
    advice = run(f"simulate {protocol} -n 100 -o sim").stderr.splitlines()[-1]
    run(advice.replace("unbraid ", ""))
    contexts = pd.read_csv(next(Path("sim/results").rglob("contexts.csv")))
    assert set(pd.read_csv("sim/true_targets.csv")["context"]) < set(contexts["context"])
    assert contexts["rows"].sum() == len(pd.read_csv("sim/true_hidden.csv"))


def test_simulate_offers_every_variant():
    for name in ("cells", "network"):
        option = main.commands["simulate"].commands[name].params[0]
        offered = [option.callback(None, None, typed) for typed in option.type.choices]
        assert offered == list(sys.modules[getattr(ub.simulate, name).__module__].VARIANTS)


def test_check(run, table):
    printed = run(f"check sim/simulated.csv {LABELS} -o check.csv").stdout
    found = pd.read_csv("check.csv", index_col="context")
    inert = found.index[found["status"] == "no detectable effect"]
    assert set(found.index) - set(inert) == {
        "control",
        *pd.read_csv("sim/true_targets.csv")["context"],
    }
    assert re.search(f"{inert[0]} +400 +no detectable effect", printed)


@pytest.mark.parametrize("name", ["z.csv", "z.csv.gz", "z.parquet"])
def test_apply(run, table, name):
    model = ub.fit_latent(ub.read(table, context="context", control="control"))
    model.save("model.json")
    assert not run(f"apply model.json sim/simulated.csv -o new/{name}").stdout
    found = (pd.read_parquet if name == "z.parquet" else pd.read_csv)(f"new/{name}")
    np.testing.assert_allclose(found[model.nodes], model.transform(table), atol=1e-12)


def test_apply_keeps_names_as_text_and_gaps_as_gaps(run, table):
    table["context"] = table["context"].replace({f"guide{k}": f"={k}+é" for k in range(1, 5)})
    model = ub.fit_latent(ub.read(table, context="context", control="control"))
    model.save("model.json")
    rows = table[:4].set_axis(["=1+1", 'a"b', "c,d", "e"])
    rows.loc["e", "x0"] = np.nan
    rows.to_csv("new.csv")
    run("apply model.json new.csv --drop-nonfinite -o z.csv")
    assert Path("z.csv").read_bytes().startswith(codecs.BOM_UTF8)
    found = pd.read_csv("z.csv", index_col="row")
    assert list(found.index) == ["'=1+1", 'a"b', "c,d", "e"]
    assert list(found.columns) == [f"'{name}" for name in model.nodes]
    assert found.isna().all(axis="columns").tolist() == [False, False, False, True]


def test_survival(run, table):
    ub.fit_latent(ub.read(table, context="context", control="control")).save("model.json")
    cohort = table[:100].assign(
        days=np.arange(100), censored=np.arange(100) < 30, site=["4B", *range(99)]
    )
    cohort.rename(index="P{}".format).to_csv("cohort.csv")
    line = "survival model.json cohort.csv cohort.csv --time days --event censored -o out"
    assert "--event-value" in run(line).stdout
    assert run(f"{line} --event-value false").stdout.startswith("100 patients, 70 events")
    assert names_in("out") == set(SURVIVAL_FILES)


def test_a_scheduler_gives_the_local_model(run, table):
    distributed = pytest.importorskip("distributed")
    line = f"latent sim/simulated.csv {LABELS} --bootstrap 2"
    run(f"{line} -o local")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        run(f"{line} -o remote --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks > 2
    pd.testing.assert_frame_equal(*(ub.load(f"{k}/model.json").edges for k in ("local", "remote")))
