"""`vllm serve`, as a user starts it, on a real model that `bqtune` has converted and tuned."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import huggingface_hub
import pytest
from engines import PROGRAM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONS = "--quantization bqtune --enforce-eager --max-model-len 128 --max-num-seqs 2"
OPTIONS += " --max-num-batched-tokens 128 --kv-cache-memory-bytes 33554432"


@pytest.fixture
def source():
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    return huggingface_hub.snapshot_download(MODEL, allow_patterns=files)


def wait_until_up(server, client):
    deadline = time.monotonic() + 600
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return client.get("/health").raise_for_status()
        except httpx.TransportError:
            time.sleep(0.2)
    pytest.fail("the server did not start")


def test_serves_a_real_model(source, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    subprocess.run([PROGRAM, "convert", source, "--to", "fp8_block", "-o", "smol"], check=True)
    subprocess.run([PROGRAM, "run", "smol", "--engine", "vllm", "--tokens", "1"], check=True)
    server = subprocess.Popen(
        [Path(sys.executable).with_name("vllm"), "serve", "smol", "--uds", "uds", *OPTIONS.split()],
        env=os.environ | {"BQ_TABLE": "smol_table.json", "BQ_MISS_LOG": "misses"},
        process_group=0,
    )
    client = httpx.Client(
        transport=httpx.HTTPTransport(uds="uds"), base_url="http://vllm", timeout=120
    )
    question = [{"role": "user", "content": "What is the capital of France?"}]
    request = {"model": "smol", "temperature": 0, "max_tokens": 8, "messages": question}
    try:
        wait_until_up(server, client)
        reply = client.post("/v1/chat/completions", json=request).raise_for_status().json()
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert reply["choices"][0]["message"]["content"] == "The capital of France is Paris."
    assert "runs 120 layers, and a table covers 120 of them\n" in "".join(capfd.readouterr())
    assert not Path("misses").exists()
