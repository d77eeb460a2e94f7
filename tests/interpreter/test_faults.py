"""Faults that a card would show rarely, or as a hang, and that the interpreter must show."""

import re
from pathlib import Path

import interpreter
import numpy as np
import pytest

PRODUCT = Path(__file__).with_name("product.ptx").read_text()
RIGHT, WRONG = "right", "wrong sums"


def outcomes(ptx, columns=32, blocks=1, shared_bytes=2048, **launch):
    """What happens in some orders of warps, early and late."""
    found = set()
    for seed in range(16):
        out = np.zeros((blocks, 128), np.float32)
        arguments = [np.full(512, 0x3F80, np.uint16), out, columns]
        timing = {"seed": seed, "late": seed % 2}
        try:
            interpreter.run(
                ptx, arguments, blocks=blocks, shared_bytes=shared_bytes, **launch, **timing
            )
            found.add(RIGHT if (out == 16).all() else WRONG)
        except interpreter.KernelError as error:
            found.add(str(error))
    return found


def test_the_whole_kernel_is_right():
    assert outcomes(PRODUCT) == {RIGHT}


@pytest.mark.parametrize(
    ("line", "replacement", "symptom"),
    [
        ("init", "", "mbarrier .* is used before it is made"),
        ("base", "mov.b32 base, 0;", "columns 8 to 15 .* are not all the block's own"),
        ("quarter", "mov.b32 own, 0;", "its own 32 lanes"),
        ("wait_st", "", r"before warp \d has done its tcgen05.wait::st"),
        ("sync_st", "", WRONG),
        ("expect", "", "deadlock.* byte 1024 .* lacks 1 of 1 arrivals and -1024 bytes"),
        ("wait_load", "", WRONG),
        ("descriptor", "mov.b64 descriptor, {word, 0x40000040};", "bit 46"),
        ("descriptor", "mov.b64 descriptor, {word, 0xC0004040};", "no witness.* lines of 32"),
        ("commit", "", "deadlock.* warp 0.* waits for the mbarrier at byte 1032"),
        ("commit", "mbarrier.arrive.shared.b64 _, [memory+1032];", "after the tensor core has"),
        ("wait_sums", "", "after the tensor core has finished"),
        ("wait_ld", "", r"before warp \d has done its tcgen05.wait::ld"),
        ("sync_ld", "", "not all the block's own"),
        ("dealloc", "", "frees its tensor memory before it ends"),
    ],
)
def test_a_fault_shows(line, replacement, symptom):
    broken, count = re.subn(rf".*// {line}\n", replacement + "\n", PRODUCT)
    assert count == 1
    assert any(re.search(symptom, outcome, re.DOTALL) for outcome in outcomes(broken))


@pytest.mark.parametrize(
    ("columns", "cluster", "shared_bytes", "deadlocks"),
    [
        (512, 1, 2048, False),  # lone blocks only queue
        (512, 2, 2048, True),
        (512, 2, 120 << 10, False),  # one block is resident
        (256, 2, 100 << 10, False),  # two are
        (256, 2, 50 << 10, True),  # four are
    ],
)
def test_resident_blocks_share_tensor_memory(columns, cluster, shared_bytes, deadlocks):
    failures = outcomes(PRODUCT, columns, 12, shared_bytes, cluster=cluster) - {RIGHT}
    assert bool(failures) == deadlocks
    for report in failures:
        assert f"waits for {columns} columns of tensor memory, of which 0 are free" in report
        assert "waits for its cluster's barrier" in report


@pytest.mark.parametrize(("blocks", "deadlocks"), [(4, False), (5, True)])
def test_blocks_spin_only_for_resident_ones(blocks, deadlocks):
    ptx = """.entry meet(.param .u64 counter) {
        .reg .pred early; .reg .b32 count; .reg .b64 pointer;
        ld.param.u64 pointer, [counter];
        red.global.add.u32 [pointer], 1;
        again: ld.acquire.gpu.global.u32 count, [pointer];
        setp.lt.u32 early, count, %nctaid.x;
        @early bra again;
    }"""
    counter = np.zeros(1, np.uint32)
    if deadlocks:
        with pytest.raises(interpreter.KernelError, match="deadlock, with 4 of 5 clusters started"):
            interpreter.run(ptx, [counter], blocks=blocks, threads=1)
    else:
        interpreter.run(ptx, [counter], blocks=blocks, threads=1)
    assert counter[0] == 4
