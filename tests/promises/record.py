"""record.py VERSION: stores what today's build writes, in releases/VERSION.

The folder must have its C sources, configs and model already. What was recorded is never redone.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import saved
from interface import interface
from names import names
from release import RELEASES, ROOT, bqtune, compile_c, daemon, request, rows, run, unpack, views

RECORDED = "*.db", "*.json", "every_key.txt", "interface.c", "misses.log", "table.inc"
RECORDED += "program.pt2", "layers.pickle", "answers.safetensors"
JOB = "workloads: {format: mxfp8, shapes: {n: 8, k: 32}, tokens: 1, families: cpu_portable}"


def save(path, groups):
    """With a line for each group, or for each of its rows."""
    text = (
        json.dumps(groups).replace('], "', '],\n"').replace("[{", "[\n{").replace("}, {", "},\n{")
    )
    Path(path).write_text(text + "\n")


def tune():
    bqtune("run", "tuned.yaml", "--db", "results.db", "--no-table")
    with daemon():
        for kind in "bench", "tune":
            job = json.loads(request(f"/v1/jobs?kind={kind}&device=cpu", "--data-binary", JOB))
            request(f"/v1/jobs/{job['id']}?wait=60")
        save("jobs.json", {"jobs": [json.loads(request(f"/v1/jobs/{id_}")) for id_ in (1, 2)]})
    save(
        "views.json",
        {view: rows("query", "--db", "results.db", view) for view in views("results.db")},
    )
    for form, path in ("header", "table.inc"), ("json", "table.json"):
        bqtune("export", "--db", "results.db", "--name", "stored", "--format", form, "-o", path)


def record(release):
    if (release / "results.db").exists():
        sys.exit(f"{release} is already recorded")
    with tempfile.TemporaryDirectory() as folder:
        unpack(release, folder)
        tune()
        compile_c("program.c", "-o", "program")
        run("env", "BQ_MISS_LOG=misses.log", "./program")
        Path("every_key.txt").write_text(bqtune("run", "every_key.yaml", "--dry-run"))
        save("names.json", names())
        style = f"--style=file:{ROOT}/.clang-format"
        Path("interface.c").write_text(run("clang-format", style, input=interface()))
        saved.save()
        shutil.copytree("saved_model", release / "saved_model")
        for pattern in RECORDED:
            for path in Path().glob(pattern):
                shutil.copy(path, release)


if __name__ == "__main__":
    record(RELEASES / sys.argv[1])
