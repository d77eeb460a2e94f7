"""What was written against each release, and what it stored, works with today's build."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from names import names
from release import RELEASES, bqtune, compile_c, daemon, request, rows, run, unpack
from safetensors.torch import load_file
from saved import Layers

from bqtune.models import load_model

# What a release's headers declared, but its manual never showed. CHANGELOG.md has the upgrade step.
WITHDRAWN = """
    bq_backend_runs bq_cache_check bq_candidate bq_caps_of_target bq_context_create_offline
    bq_context_exclude_family bq_driver_at bq_family_at bq_family_find bq_family_runs
    bq_layout_at bq_layout_find bq_layout_for bq_plan_candidates bq_plan_compile bq_plan_default
    bq_plan_kernel_key bq_plan_why_not bq_problem_equal bq_problem_first_stage
    bq_problem_judging bq_reference_expert bq_usual_layout bq_weight_clone bq_call.+sorted
"""


@pytest.fixture(autouse=True, params=sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack(request.param, tmp_path)


def stored(path):
    return json.loads(Path(path).read_text())


def expect_rows(found, wanted, changing=()):
    """Later releases may add columns and rows."""
    assert wanted
    columns = [column for column in wanted[0] if column not in changing]
    kept = [{column: row[column] for column in columns} for row in found]
    for row in wanted:
        assert {column: row[column] for column in columns} in kept


def test_no_name_is_lost():
    today = names()
    lost = {
        subject: set(words) - set(today[subject]) for subject, words in stored("names.json").items()
    }
    assert {subject: words for subject, words in lost.items() if words} == {}


def test_the_c_interface_holds():
    claims = Path("interface.c")
    withdrawn = "|".join(WITHDRAWN.split())
    claims.write_text(re.sub(rf"(?m)^\w+\([^;]*\b({withdrawn})\b[^;]*;", "", claims.read_text()))
    compile_c("-shared", "-fPIC", "-Wl,--no-undefined", "interface.c", "-o", "interface.so")


def test_the_program_runs_the_stored_header_and_plugin():
    compile_c("program.c", "-o", "program")
    output = run("env", "BQ_MISS_LOG=new.log", "./program")
    entries = stored("table.json")["entries"]
    assert output.count("from the table") == sum(len(entry["ranges"]) for entry in entries)
    assert "release_floats" in output
    assert Path("new.log").read_text() == Path("misses.log").read_text()


def test_the_saved_model_gives_the_same_logits():
    answers = load_file("answers.safetensors")
    logits = load_model("saved_model", dtype=torch.float32)(answers["words"][None]).logits
    torch.testing.assert_close(logits, answers["logits"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "load",
    [
        lambda: torch.export.load("program.pt2").module(),
        lambda: Layers(torch.load("layers.pickle", weights_only=False)),
    ],
    ids=["exported", "pickled"],
)
def test_saved_layers_give_the_same_answers(load):
    answers = load_file("answers.safetensors")
    y = load()(answers["words"], answers["ids"], answers["routing_weights"])
    torch.testing.assert_close(y, answers["y"], rtol=1e-4, atol=1e-4)


def test_the_json_table_dispatches():
    cpu = next(device for device in rows("devices") if device["device"] == "cpu")
    table = stored("table.json") | {"device": cpu["name"], "units": cpu["units"]}
    Path("here.json").write_text(json.dumps(table))
    calls = rows("bench", "tuned.yaml", "--table", "here.json", "--compare", "none")
    assert {call["source"] for call in calls} == {"table"}


def test_configs_and_miss_logs_list_the_same_work():
    assert bqtune("run", "every_key.yaml", "--dry-run") == Path("every_key.txt").read_text()
    assert "nvfp4 f16 n=40 k=48  tokens 1 to 5" in bqtune("run", "misses.log", "--dry-run")


def test_the_database_reads_whole_and_unchanged():
    before = Path("results.db").read_bytes()
    for view, wanted in stored("views.json").items():
        found = rows("query", "--db", "results.db", view)
        assert len(found) == len(wanted)
        expect_rows(found, wanted)
    assert rows("export", "--db", "results.db")["entries"] == stored("table.json")["entries"]
    bqtune("report", "--db", "results.db", "-o", "report.html")
    assert "release_floats" in Path("report.html").read_text()
    assert Path("results.db").read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [("run", "tuned.yaml", "--db", "results.db"), ("merge", "-o", "merged.db", "results.db")],
    ids=lambda command: command[0],
)
def test_writing_loses_no_measurement(command):
    bqtune(*command)
    written = "merged.db" if command[0] == "merge" else "results.db"
    ids = "measurement_id", "problem_id", "device_id", "run_id"
    found = rows("query", "--db", written, "measurements")
    expect_rows(found, stored("views.json")["measurements"], changing=("stale", *ids))


def test_a_refused_merge_does_not_upgrade_its_output():
    before = Path("results.db").read_bytes()
    bqtune("merge", "-o", "results.db", "absent.db", status=2)
    assert Path("results.db").read_bytes() == before


def test_the_daemon_keeps_its_jobs_and_takes_more():
    jobs = stored("jobs.json")["jobs"]
    with daemon():
        expect_rows([json.loads(request(f"/v1/jobs/{job['id']}")) for job in jobs], jobs)
        expect_rows(json.loads(request("/v1/best")), stored("views.json")["best"])
        added = json.loads(
            request("/v1/jobs?kind=bench&device=cpu", "--data-binary", jobs[0]["config"])
        )
        assert added["id"] == len(jobs) + 1
        assert json.loads(request(f"/v1/jobs/{added['id']}?wait=60"))["state"] == "done"


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("results.db", "run tuned.yaml --db results.db"),
        ("results.db", "export --db results.db"),
        ("results.db", "merge -o merged.db results.db"),
        ("results.db", "serve --state ."),
        ("jobs.db", "serve --state ."),
    ],
)
def test_a_newer_database_is_refused_untouched(name, command):
    with closing(sqlite3.connect(name)) as connection:
        connection.execute("PRAGMA user_version = 1000")
    before = Path(name).read_bytes()
    assert f"{name} is from a newer bqtune" in bqtune(*command.split(), status=2, timeout=60)
    assert Path(name).read_bytes() == before


def test_a_newer_table_is_refused():
    Path("newer.json").write_text(json.dumps(stored("table.json") | {"bq_table": 1000}))
    message = bqtune("bench", "tuned.yaml", "--table", "newer.json", status=2)
    assert "newer.json" in message
    assert "version is 1000" in message
