"""What the pages suppose that their reader has: an installed bqtune, models and a first run."""

import shutil
import subprocess
from pathlib import Path

from desk import BUILD, HERE, Desk
from tiny_models import save_model

# Whole blocks of 128, even in one rank of two.
SIZES = {"hidden_size": 128, "intermediate_size": 256, "num_key_value_heads": 2, "head_dim": 128}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


def furnish(folder: Path) -> Desk:
    prefix = folder / "prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    desk = Desk(folder / "first", prefix)
    save_model(folder / "llama", "llama", **SIZES)
    save_model(folder / "moe", "qwen3_moe", **EXPERTS)
    desk.folder.mkdir()
    for name, model in {
        "SmolLM2-135M-Instruct": "llama",
        "Llama-3.1-8B": "llama",
        "Qwen3-30B-A3B": "moe",
    }.items():
        (desk.folder / name).symlink_to(folder / model)
    shutil.copy(HERE / "programs/program.c", desk.folder)
    (desk.folder / ".curlrc").write_text("fail-with-body\nno-progress-meter\n")
    desk.shell(
        """
        cc program.c -o program $(pkg-config --cflags --libs bq)
        bqtune convert Llama-3.1-8B --to fp8_block -o Qwen3-32B-FP8
        bqtune run Qwen3-32B-FP8 --tokens 1 --db quickstart.db --no-table
        bqtune run quickstart
        """
    )
    return desk
