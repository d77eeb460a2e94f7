"""Real engines in this process, and how far their answers are from Transformers'.

As a program, it is one rank of several: `engines.py CASES.json` writes what each case gave.
"""

import contextlib
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from checkpoints import MODELS, WORDS
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

PROGRAM = Path(os.environ["BQ_LIBRARY_DIR"], "bqtune")
# A position's logits pass through some tens of roundings to bfloat16, of up to 0.4% each.
BOUND = 0.015
PROMPTS = [list(range(5, 250, 13)), [200, 17, 33]]
NEW_TOKENS = 3
OPTIONS = {
    "quantization": "bqtune",
    "skip_tokenizer_init": True,
    "enforce_eager": True,
    "enable_prefix_caching": False,
    "max_model_len": 64,
    "max_num_seqs": 2,
    "max_num_batched_tokens": 64,
    "max_logprobs": WORDS,
    "kv_cache_memory_bytes": 1 << 24,
}


# Each engine collects garbage several times, and would spend most of its life on the imports.
gc.freeze()
gc.unfreeze = lambda: None


@contextlib.contextmanager
def engine(folder, **options):
    try:
        llm = LLM(str(folder), **OPTIONS | options)
        try:
            yield llm
        finally:
            llm.llm_engine.engine_core.shutdown()
    finally:
        cleanup_dist_env_and_memory()
        torch.set_default_dtype(torch.float32)  # which 0.26 leaves changed if loading fails


def our_layers(llm):
    (modules,) = llm.apply_model(lambda model: list(model.modules()))
    return [module for module in modules if "payload" in module._parameters]


def describe(problem):
    sizes = (problem.get(key) or 0 for key in ("n", "k", "experts", "top_k", "intermediate"))
    words = (problem.get(key) or "none" for key in ("function", "gating", "activations"))
    return " ".join(map(str, [problem["op"], problem["format"], *sizes, *words]))


def activations_of(problem):
    """As `bqtune shapes` prints them."""
    mixed = problem.activation_format != "weights"
    return problem.quantize_activations and (problem.x_format if mixed else problem.scaling)


def bound_problems(llm):
    problems = (each for layer in our_layers(llm) for each in layer.quant_method.module.problems)
    return sorted(
        {describe(vars(each) | {"activations": activations_of(each)}) for each in problems}
    )


def listed_problems(folder, *options):
    command = [PROGRAM, "shapes", folder, "--engine", "vllm", "--format", "json", *options]
    return sorted(map(describe, json.loads(subprocess.check_output(command))))


def is_unfused(model):
    """Without its own attention, vLLM keeps the first stage of latent attention apart."""
    return "q_lora_rank" in MODELS[model][1] and "VLLM_MLA_DISABLE" in os.environ


def tune(folder, *workloads):
    """Briefly, and returns the table."""
    workloads = [each | {"engine": "vllm", "tokens": [1]} for each in workloads]
    config = {"name": "test", "device": "cpu", "workloads": workloads}
    (folder / "test.yaml").write_text(json.dumps(config, default=str))
    subprocess.run([PROGRAM, "run", "test.yaml"], cwd=folder, check=True)
    return folder / "test_table.json"


def answers(llm, **options):
    """For each prompt its tokens, new ones too, and every word's log-probability after each."""
    sampling = SamplingParams(
        temperature=0,
        max_tokens=NEW_TOKENS,
        ignore_eos=True,
        detokenize=False,
        logprobs=WORDS,
        prompt_logprobs=WORDS,
    )
    prompts = [{"prompt_token_ids": prompt} for prompt in PROMPTS]
    return [
        {
            "tokens": [*result.prompt_token_ids, *result.outputs[0].token_ids[:-1]],
            "logprobs": [
                [place[word].logprob for word in range(WORDS)]
                for place in [*result.prompt_logprobs[1:], *result.outputs[0].logprobs]
            ],
        }
        for result in llm.generate(prompts, sampling, use_tqdm=False, **options)
    ]


def decoded_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder / "decoded", dtype=torch.float32, attn_implementation="eager"
    )


@torch.no_grad()
def error(model, given):
    """The largest relative L2 distance of any position's logits, less their mean."""
    expected = torch.cat([model(torch.tensor([each["tokens"]])).logits[0] for each in given])
    got = torch.cat([torch.tensor(each["logprobs"]) for each in given])
    expected, got = (logits - logits.mean(-1, keepdim=True) for logits in (expected, got))
    return float(((got - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


if __name__ == "__main__":
    cases, rank, ranks = Path(sys.argv[1]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    for number, (folder, options) in enumerate(json.loads(cases.read_text())):
        store = cases.with_name(f"{number}.store").as_uri()
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=ranks)
        with engine(folder, **options, distributed_executor_backend="external_launcher") as llm:
            result = {"answers": answers(llm), "problems": bound_problems(llm)}
        cases.with_name(f"{number}.{rank}.json").write_text(json.dumps(result))
