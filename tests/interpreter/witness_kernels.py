"""Kernels that say what to compute, and leave to Triton every layout, descriptor and instruction.

Its compiler is tested on Blackwell, so what it emits for them is right there.
"""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tma


@gluon.jit
def start_loading(tensor, barrier):
    tile = gl.allocate_shared_memory(tensor.dtype, tensor.block_shape, tensor.layout)
    tma.async_load(tensor, [0] * len(tensor.block_shape), barrier, tile, multicast=True)
    return tile


@gluon.jit
def copy_scales(tiles, rows: gl.constexpr, split: gl.constexpr):
    """From tiles of 512 bytes, each with four scales for each of 128 rows."""
    count: gl.constexpr = tiles.shape[1]
    scales = tiles.reshape((rows // 128, count, 32, 4, 4)).permute((0, 3, 2, 1, 4))
    scales = scales.reshape((rows, 4 * count))
    layout: gl.constexpr = blackwell.TensorMemoryScalesLayout(cga_layout=split)
    held = blackwell.allocate_tensor_memory(scales.dtype, scales.shape, layout)
    blackwell.tcgen05_copy(scales, held)
    return held


@gluon.jit
def tcgen05_product(
    a_map,
    b_map,
    a_scale_map,
    b_scale_map,
    out,
    paired: gl.constexpr,
    by_rows: gl.constexpr,
    commits: gl.constexpr,
    scaled_type: gl.constexpr,
    a_transposed: gl.constexpr,
    b_transposed: gl.constexpr,
    store_shape: gl.constexpr,
    load_shape: gl.constexpr,
):
    """One tile, of which each block has some rows, and all blocks one B.

    With a `store_shape`, A goes through registers to tensor memory.
    """
    to_both: gl.constexpr = ((0, 0),) if paired else ()
    loaded = mbarrier.allocate_mbarrier(two_ctas=paired and store_shape is None)
    summed = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, count=1)
    mbarrier.init(summed, count=commits)

    scale_bytes: gl.constexpr = (
        a_scale_map.nbytes_per_cta + b_scale_map.nbytes_per_cta if scaled_type is not None else 0
    )
    mbarrier.expect(loaded, a_map.nbytes_per_cta + b_map.nbytes_per_cta + scale_bytes)
    a = start_loading(a_map, loaded)
    b = start_loading(b_map, loaded)
    if scaled_type is not None:
        a_tiles = start_loading(a_scale_map, loaded)
        b_tiles = start_loading(b_scale_map, loaded)
    mbarrier.wait(loaded, 0)
    if a_transposed:
        a = a.permute((1, 0))
    if not b_transposed:
        b = b.permute((1, 0))

    m: gl.constexpr = a.shape[0]
    n: gl.constexpr = b.shape[1]
    rows: gl.constexpr = m // gl.num_ctas()
    if store_shape is not None:
        a_layout: gl.constexpr = blackwell.TensorMemoryLayout(
            (rows, a.shape[1]), 1, by_rows, paired
        )
        held = blackwell.allocate_tensor_memory(a.dtype, a.shape, a_layout)
        held.store(a.load(held.get_reg_layout(instr_variant=store_shape)))
        a = held
        if paired:
            gl.barrier(cluster=True)
    sums_layout: gl.constexpr = blackwell.TensorMemoryLayout((rows, n), 1, by_rows, paired)
    sums = blackwell.allocate_tensor_memory(gl.float32, (m, n), sums_layout)
    if scaled_type is not None:
        a_scales = copy_scales(a_tiles, m, by_rows)
        b_scales = copy_scales(b_tiles, n, to_both)
        blackwell.tcgen05_mma_scaled(
            a,
            b,
            sums,
            a_scales,
            b_scales,
            scaled_type,
            scaled_type,
            use_acc=False,
            mbarriers=[summed],
        )
    else:
        blackwell.tcgen05_mma(a, b, sums, use_acc=False, multicast=commits > 1, mbarriers=[summed])
    mbarrier.wait(summed, 0)

    layout: gl.constexpr = sums.get_reg_layout(instr_variant=load_shape)
    row = gl.arange(0, m, gl.SliceLayout(1, layout))
    column = gl.arange(0, n, gl.SliceLayout(0, layout))
    gl.store(out + row[:, None] * n + column[None, :], sums.load(layout))


@triton.jit
def load_rows(matrix, rows: tl.constexpr, length: tl.constexpr):
    return tl.load(matrix + tl.arange(0, rows)[:, None] * length + tl.arange(0, length)[None, :])


@triton.jit
def warp_product(
    a,
    b,
    a_scales,
    b_scales,
    out,
    scaled_type: tl.constexpr,
    m: tl.constexpr,
    n: tl.constexpr,
    length: tl.constexpr,
    scales: tl.constexpr,
):
    left, right = load_rows(a, m, length), load_rows(b, n, length).T
    if scaled_type is not None:
        of_left, of_right = load_rows(a_scales, m, scales), load_rows(b_scales, n, scales)
        sums = tl.dot_scaled(left, of_left, scaled_type, right, of_right, scaled_type)
    else:
        sums = tl.dot(left, right)
    tl.store(out + tl.arange(0, m)[:, None] * n + tl.arange(0, n)[None, :], sums)


@gluon.jit
def convert(source, out, count: gl.constexpr):
    """Bytes are pairs of E2M1 codes."""
    values = gl.load(source + gl.arange(0, count, gl.BlockedLayout([4], [32], [4], [0])))
    if values.dtype == gl.uint8:
        values = gl.fp4_to_fp(values, out.dtype.element_ty, 0)
    else:
        values = values.to(out.dtype.element_ty)
    gl.store(out + gl.arange(0, values.shape[0], values.type.layout), values)
