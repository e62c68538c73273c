"""Bad input ends in one message and status 2, and costs the user nothing."""

import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from joblib import cpu_count

FIT = "latent sim/simulated.csv --context context --control control"
MODEL = Path(__file__).parents[1] / "model" / "saved" / "latent-v1.json"


@pytest.fixture(autouse=True)
def _files(run):
    run("simulate latent --n-latents 3 --n-features 6 --shift 2 -n 200 -o sim")
    Path("model.json").write_bytes(MODEL.read_bytes())
    Path("cut.json").write_bytes(MODEL.read_bytes()[:900])
    Path("empty.csv").touch()
    Path("taken/edges.csv").mkdir(parents=True)
    Path("sim/edges.csv").write_bytes(Path("sim/simulated.csv").read_bytes())


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("latent none.csv --context c -o out", "none.csv"),
        ("latent empty.csv --context c -o out", "empty.csv is empty"),
        ("latent sim/simulated.csv -o out", "with --context"),
        ("check sim/simulated.csv --context contxt", "'contxt'.*'context'"),
        ("latent sim/simulated.csv --context context --control ctrl -o out", "'ctrl'"),
        (f"{FIT} --n-latents 300 -o out", "--n-latents"),
        (f"{FIT} --features x0,nothing -o out", "'nothing'"),
        (f"{FIT} --encoding what -o out", "--encoding 'what'"),
        (f"{FIT} --fdr nan -o out", "--fdr"),
        (f"{FIT} -o model.json", "model.json is not a folder"),
        (f"{FIT} -o taken", "edges.csv: it is a folder"),
        ("latent none.csv -o model.json/out", "Cannot write"),  # before the data is read
        ("latent sim/edges.csv --context context -o sim", "would replace an input.*--output"),
        ("latent sim -o sim", "would be read as data"),
        ("apply none.json sim/simulated.csv -o z.csv", "Cannot open the model file none.json"),
        ("apply cut.json sim/simulated.csv -o z.csv", "damaged"),
        ("apply sim/simulated.csv model.json -o z.csv", "not an unbraid model"),
        ("apply model.json sim/true_hidden.csv -o z.csv", "'x0'"),
        ("apply model.json sim/simulated.csv -o sim/simulated.csv", "would replace an input"),
        ("apply model.json sim/simulated.csv -o z.xlsx", "rename z.xlsx"),
        ("survival model.json sim/edges.csv sim/edges.csv --time t --event e -o out", "--time"),
        ("simulate latent --n-latents 9 --n-features 2 -o out", "features"),
        ("simulate confounded --n-intervened 99 -o out", "--n-intervened"),
    ],
)
def test_one_message_and_nothing_written(run, line, message):
    before = snapshot()
    result = run(line, status=2)
    assert re.fullmatch(f"Error: .*{message}.*\n", result.stderr)
    assert not result.stdout
    assert snapshot() == before


def test_a_full_disk_leaves_earlier_results_whole(run):
    resource = pytest.importorskip("resource")
    run(f"{FIT} -o out")
    before = snapshot()
    # Room for every file but the last and largest.
    room = Path("out/report.html").stat().st_size - 2000
    done = subprocess.run(
        [sys.executable, "-B", "-m", "unbraid", *f"{FIT} --fdr 0.02 -o out".split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert re.fullmatch("Error: No room to write out .*\n", done.stderr)
    assert snapshot() == before


def test_a_bad_cell_far_down_leaves_earlier_scores_whole(run):
    run("apply model.json sim/simulated.csv --no-check -o z.csv")
    Path("sim/edges.csv").write_text(Path("sim/edges.csv").read_text() + "control,1,2,3,oops,5,6")
    before = snapshot()
    line = "apply model.json sim/simulated.csv sim/edges.csv --no-check -o z.csv"
    assert "'oops'" in run(line, status=2).stderr
    assert snapshot() == before


def test_an_interrupt_leaves_earlier_results_whole(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run(f"{FIT} -o out")
    before = snapshot()
    monkeypatch.setattr("unbraid.model.export.report_html", interrupt)
    assert "Aborted" in run(f"{FIT} --fdr 0.02 -o out", status=1).stderr
    assert snapshot() == before


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.skipif(sys.platform == "win32" or cpu_count() < 2, reason="needs signals and workers")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_run_that_is_ended_leaves_no_processes(name):
    line = [sys.executable, "-m", "unbraid", *FIT.split(), "--bootstrap", "100000", "-o", "out"]
    parent = psutil.Popen(line, stderr=subprocess.DEVNULL)
    family = [parent]

    def is_refitting():
        family[1:] = parent.children(recursive=True)
        return sum(child.cpu_times().user > 1 for child in family[1:]) >= 2

    try:
        assert wait_until(is_refitting)
        parent.send_signal(getattr(signal, name))
        assert parent.wait(60) == (143 if name == "SIGTERM" else -9)
        assert wait_until(lambda: not any(map(is_alive, family)), 20)
        assert not Path("out").exists()
    finally:
        for process in filter(is_alive, family):
            process.kill()
