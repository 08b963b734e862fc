"""The libraries that we are timed against. Each is given our inputs, and its output is compared with our reference."""

import ctypes
import functools
import importlib.util
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tuner.core.device import Device
from tuner.core.plan import Array, Arrays
from tuner.core.problem import Problem
from tuner.kernels.common.launches import channels_last
from tuner.kernels.int4_gemm.definition import widened_weights

_SAMPLES = 15
_BALLAST_BYTES = 512 << 20
# ONNX Runtime's threads go on spinning after a run, on the cores that we are timed on next.
_SPIN_S = 0.2
# bfloat16 rounds eight times as coarsely as float16.
_BFLOAT16_MAX_ERROR = 8e-2


class Peer(NamedTuple):
    """One way to run a library. Of several with one name, the fastest counts. `time_ns` is one turn's median."""

    name: str
    output: Array
    time_ns: Callable[[], float]
    is_float32: bool = True
    # What it should give, where it was asked something other than our own problem.
    expected: Array | None = None
    # The limit on its error, where its types are coarser than float16.
    max_error: float | None = None


def peers_of(problem: Problem, inputs: Arrays, device: Device, cold: bool) -> Iterator[Peer]:
    """Those that are installed, with the main one first."""
    if problem.operation.name == "attention":
        yield from _attention_peers(problem.fields, inputs, device, cold)
    if problem.operation.name == "qconv2d" and device.kind == "cpu":
        yield from (_qlinear_conv(problem, inputs, is_symmetric) for is_symmetric in (False, True))
    if problem.operation.name == "qgemm" and "NVIDIA" in device.platform and problem.fields.m > 16:
        yield from _int_mm(problem.fields, inputs, cold)
    if problem.operation.name == "int4_gemm":
        yield from _int4_peers(problem.fields, inputs, device, cold)
    if problem.operation.name not in ("conv2d", "conv_transpose2d", "gemm"):
        return
    is_gemm = problem.operation.name == "gemm"
    if device.kind == "gpu" and "NVIDIA" in device.platform and importlib.util.find_spec("torch"):
        yield from _torch(problem.fields, inputs, is_gemm, cold)
    if device.kind == "cpu" and not (is_gemm or problem.fields.is_fused) and importlib.util.find_spec("onnxruntime"):
        yield _onnx_runtime(problem.fields, inputs)
    if is_gemm and problem.fields.dtype == "float32" and not problem.fields.transpose_b:
        yield from _clblast(problem.fields, inputs, device)


def _channels_first(p: Any, inputs: Arrays) -> tuple[Array, Array]:
    """Return a convolution's input and weights. A transposed one has no groups."""
    if p.layout == "nchw":
        return inputs["x"], inputs["w"]
    w = inputs["w"].transpose((3, 0, 1, 2) if p.is_transposed else (0, 3, 1, 2))
    return np.ascontiguousarray(inputs["x"].transpose(0, 3, 1, 2)), np.ascontiguousarray(w)


def _in_our_layout(p: Any, y: Array) -> Array:
    return y if p.layout == "nchw" else y.transpose(0, 2, 3, 1)


def _cuda_timer(call: Callable[[], object], cold: bool) -> Callable[[], float]:
    import torch

    def time_ns() -> float:
        ballast = torch.zeros(_BALLAST_BYTES // 4, device="cuda")
        events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(_SAMPLES)]
        for start, end in events:
            # The device is kept busy meanwhile, so that Python's time to launch is not counted.
            ballast.sum() if cold else torch.cuda._sleep(500_000)
            start.record()
            call()
            end.record()
        torch.cuda.synchronize()
        return 1e6 * statistics.median(start.elapsed_time(end) for start, end in events)

    return time_ns


def _int_mm(p: Any, inputs: Arrays, cold: bool) -> Iterator[Peer]:
    """It gives int32 sums, with no zero points and no scaling. B is tried in both orders, as if it were prepared."""
    import torch

    a, b = (torch.tensor(inputs[name][0], device="cuda") for name in "ab")
    b = b.T if p.transpose_b else b
    for form in (b.contiguous(), b.T.contiguous().T):
        call, expected = functools.partial(torch._int_mm, a, form), (a.double() @ b.double()).cpu().numpy()
        yield Peer("torch._int_mm", call().cpu().numpy(), _cuda_timer(call, cold), expected=expected)


def _int4_peers(p: Any, inputs: Arrays, device: Device, cold: bool) -> Iterator[Peer]:
    """For a product with no zero points and no epilogue."""
    if device.kind == "gpu" and "NVIDIA" in device.platform and importlib.util.find_spec("torch"):
        yield from _int4pack_mm(p, inputs, cold)
        yield from _cublas_on_widened(p, inputs, cold)
    if device.kind == "cpu":
        yield _mat_mul_n_bits(p, inputs)


def _int4pack_mm(p: Any, inputs: Arrays, cold: bool) -> Iterator[Peer]:
    """It takes bfloat16, the first of two codes in a byte's high half, and a weight as (code - 8) * scale + offset."""
    import torch

    codes = inputs["b"].reshape(p.n, -1)
    swapped = torch.tensor(codes << 4 | codes >> 4, device="cuda")
    a = torch.tensor(inputs["a"], device="cuda").bfloat16()
    scales = torch.tensor(inputs["scales"], device="cuda").bfloat16().T
    scales_and_offsets = torch.stack([scales, torch.zeros_like(scales)], dim=2).contiguous()

    for inner_k_tiles in (2, 4, 8):
        packed = torch._convert_weight_to_int4pack(swapped, inner_k_tiles)
        call = functools.partial(torch._weight_int4pack_mm, a, packed, p.block, scales_and_offsets)
        output = call().float().cpu().numpy()
        yield Peer("torch._weight_int4pack_mm", output, _cuda_timer(call, cold), max_error=_BFLOAT16_MAX_ERROR)


def _cublas_on_widened(p: Any, inputs: Arrays, cold: bool) -> Iterator[Peer]:
    """With the weights as halves, in both orders."""
    import torch

    a = torch.tensor(inputs["a"], device="cuda").half()
    weights = torch.tensor(widened_weights(p, inputs, slice(None)).astype(np.float16), device="cuda")
    for form in (weights.T, weights.T.contiguous()):
        call = functools.partial(torch.matmul, a, form)
        yield Peer("cuBLAS", call().cpu().numpy(), _cuda_timer(call, cold), is_float32=False)


def _mat_mul_n_bits(p: Any, inputs: Arrays) -> Peer:
    """In float32, which is its own arithmetic on a CPU, so that it has nothing to convert."""
    constants = {"b": inputs["b"], "scales": inputs["scales"].astype(np.float32)}
    attributes = {"K": p.k, "N": p.n, "bits": 4, "block_size": p.block, "accuracy_level": 1}
    y, time_ns = _onnx_node(
        "MatMulNBits", inputs["a"].astype(np.float32), constants, domain="com.microsoft", **attributes
    )
    return Peer("ONNX Runtime", y, time_ns)


def _torch(p: Any, inputs: Arrays, is_gemm: bool, cold: bool) -> Iterator[Peer]:
    import torch

    torch.backends.cudnn.benchmark = True

    def peer(function: Callable[..., Any], tensors: list[Any], tf32: bool) -> Peer:
        def call() -> Any:
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
            return function(*tensors)

        output = call().cpu().numpy()
        name = ("cuBLAS" if is_gemm else "cuDNN") + " TF32" * tf32
        return Peer(
            name, output if is_gemm else _in_our_layout(p, output), _cuda_timer(call, cold), not (tf32 or is_half)
        )

    def multiply(a: Any, b: Any) -> Any:
        return torch.matmul(a, b.mT if p.transpose_b else b)

    def convolve(x: Any, w: Any, *residual: Any) -> Any:
        """Each part of the epilogue is a launch of its own, in place."""
        functions = torch.nn.functional
        function = functions.conv_transpose2d if p.is_transposed else functions.conv2d
        y = function(x, w, bias, stride=p.stride, padding=p.pad[:2], dilation=p.dilation, groups=p.groups)
        y = y.add_(*residual) if residual else y
        return y if p.activation == "none" else getattr(functions, p.activation)(y, inplace=True)

    arrays = list(inputs.values() if is_gemm else _channels_first(p, inputs))
    if p.residual:
        arrays.append(channels_last(inputs["residual"], p.layout).transpose(0, 3, 1, 2))
    tensors, is_half = [torch.tensor(array, device="cuda") for array in arrays], p.dtype == "float16"
    bias = torch.tensor(inputs["bias"], device="cuda") if p.bias else None
    for tf32 in [False] if is_half else [False, True]:
        if is_gemm:
            yield peer(multiply, tensors, tf32)
        for form in () if is_gemm else (torch.contiguous_format, torch.channels_last):
            yield peer(convolve, [tensor.contiguous(memory_format=form) for tensor in tensors], tf32)


def _onnx_runtime(p: Any, inputs: Arrays) -> Peer:
    """With its weights as constants, so that it prepares them once, as we do."""
    x, w = _channels_first(p, inputs)
    y, time_ns = _onnx_node("ConvTranspose" if p.is_transposed else "Conv", x, {"w": w}, **_geometry(p))
    return Peer("ONNX Runtime", _in_our_layout(p, y), time_ns, p.dtype == "float32")


def _qlinear_conv(problem: Problem, inputs: Arrays, is_symmetric: bool) -> Peer:
    """Its channels-last form, with no transposes. It has faster kernels for weights with no zero point, and takes one
    zero point only. The weights have 7 bits, since its AVX2 kernels saturate on 8.
    """
    p = problem.fields
    given = {**inputs, "w": inputs["w"] // 2, "w_zero": np.full_like(inputs["w_zero"], not is_symmetric)}
    constants = {name: given[name] for name in ("x_scale", "x_zero", "w", "w_scale", "w_zero", "y_scale", "y_zero")}
    constants["w"] = _channels_first(p, given)[1]
    y, time_ns = _onnx_node(
        "QLinearConv", given["x"], constants, domain="com.microsoft", channels_last=1, **_geometry(p)
    )
    return Peer("ONNX Runtime", y, time_ns, False, problem.operation.reference(p, given)["y"])


def _geometry(p: Any) -> dict[str, Any]:
    return {"strides": p.stride, "pads": p.pad, "dilations": p.dilation, "group": p.groups}


def _onnx_node(op_type: str, x: Array, constants: Arrays, **attributes: Any) -> tuple[Array, Callable[[], float]]:
    from onnx import helper, numpy_helper

    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(op_type, ["x", *constants], ["y"], **attributes)],
        "layer",
        [helper.make_tensor_value_info("x", element, x.shape)],
        [helper.make_tensor_value_info("y", element, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return _onnx_graph(graph, {"x": x})


def _onnx_graph(graph: Any, feeds: Arrays, opset: int = 17) -> tuple[Array, Callable[[], float]]:
    """Return a graph's one output, which is named y, and its timer."""
    import onnxruntime
    from onnx import helper

    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    (y,) = session.run(None, feeds)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(y))

    def time_ns() -> float:
        median_ns = _wall_ns(lambda: session.run_with_iobinding(binding), 3 * _SAMPLES)
        time.sleep(_SPIN_S)
        return median_ns

    return y.copy(), time_ns


def _attention_peers(p: Any, inputs: Arrays, device: Device, cold: bool) -> Iterator[Peer]:
    """Their causal mask starts at the top left and ours at the bottom right, so only square ones agree."""
    if p.mask != "none" or p.packed or (p.causal and p.queries != p.keys):
        return
    is_nvidia = device.kind == "gpu" and "NVIDIA" in device.platform
    if is_nvidia and p.dtype == "float16" and importlib.util.find_spec("torch"):
        from torch.nn.attention import SDPBackend

        backends = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
        for name, backend in backends.items():
            yield from _torch_attention(p, inputs, name, backend, cold)
    if device.kind == "cpu" and importlib.util.find_spec("onnxruntime"):
        yield from _onnx_attention(p, inputs)


def _torch_attention(p: Any, inputs: Arrays, name: str, backend: Any, cold: bool) -> Iterator[Peer]:
    """It takes [batch, heads, length, head_size], which is tried as a view of our layout and as a dense copy."""
    import torch
    from torch.nn.attention import sdpa_kernel

    def time_ns(call: Callable[[], object]) -> float:
        """Choose the back end outside the timed calls, whose Python must stay ahead of the device."""
        with sdpa_kernel(backend):
            return _cuda_timer(call, cold)()

    attend = torch.nn.functional.scaled_dot_product_attention
    views = [torch.tensor(inputs[operand], device="cuda").transpose(1, 2) for operand in "qkv"]
    for tensors in (views, [view.contiguous() for view in views]):
        call = functools.partial(attend, *tensors, is_causal=p.causal, scale=p.scale, enable_gqa=p.group > 1)
        try:
            with sdpa_kernel(backend):
                output = call().transpose(1, 2).cpu().numpy()
        except RuntimeError as error:
            warnings.warn(f"{name} refused a layout: {error}", stacklevel=1)
            continue
        yield Peer(name, output, functools.partial(time_ns, call), is_float32=False)


def _onnx_attention(p: Any, inputs: Arrays) -> Iterator[Peer]:
    """In float32, by ONNX's own operator and, where no heads are grouped, by the runtime's fused one."""
    from onnx import TensorProto, helper

    feeds = {name: each.astype(np.float32).reshape(*each.shape[:2], -1) for name, each in inputs.items()}
    operators: dict[str, dict[str, Any]] = {
        "Attention": {"q_num_heads": p.heads, "kv_num_heads": p.kv_heads, "is_causal": int(p.causal)}
    }
    if p.group == 1:
        fused = {"domain": "com.microsoft", "num_heads": p.heads, "unidirectional": int(p.causal)}
        operators["MultiHeadAttention"] = fused

    for op_type, attributes in operators.items():
        graph = helper.make_graph(
            [helper.make_node(op_type, ["q", "k", "v"], ["y"], scale=p.scale, **attributes)],
            "attention",
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, each.shape) for name, each in feeds.items()],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        )
        y, time_ns = _onnx_graph(graph, feeds, opset=23)
        yield Peer("ONNX Runtime", y.reshape(inputs["q"].shape), time_ns)


def _clblast(p: Any, inputs: Arrays, device: Device) -> Iterator[Peer]:
    """By the wall clock, since it launches several kernels and reports only the last."""
    import pyopencl.array

    from tuner.runtime.backends.description import find_devices
    from tuner.runtime.backends.opencl import PyOpenCL, cl

    try:
        library = ctypes.CDLL("libclblast.so.1")
    except OSError:
        return
    handle = next(handle for found, handle in find_devices(PyOpenCL(), False).items() if str(found) == str(device))
    context = cl.Context([handle])
    queue = cl.CommandQueue(context)
    a, b = (pyopencl.array.to_device(queue, array) for array in inputs.values())
    c = pyopencl.array.zeros(queue, (p.batch, p.m, p.n), np.float32)
    size, row_major, as_it_is = ctypes.c_size_t, 101, 111

    def matrix(array: Any) -> tuple[Any, ...]:
        return ctypes.c_void_p(array.data.int_ptr), size(0), size(array.shape[-1])

    def call(context: Any = context) -> None:
        status = library.CLBlastSgemm(
            *(row_major, as_it_is, as_it_is, size(p.m), size(p.n), size(p.k), ctypes.c_float(1)),
            *(
                *matrix(a),
                *matrix(b),
                ctypes.c_float(0),
                *matrix(c),
                ctypes.byref(ctypes.c_void_p(queue.int_ptr)),
                None,
            ),
        )
        if status:
            raise SystemExit(f"CLBlast failed with status {status} in {context}")
        queue.finish()

    call()
    yield Peer("CLBlast", c.get(), lambda: _wall_ns(call, 3))


def _wall_ns(call: Callable[[], object], samples: int) -> float:
    times_ns = []
    for _ in range(samples):
        start = time.perf_counter_ns()
        call()
        times_ns.append(time.perf_counter_ns() - start)
    return statistics.median(times_ns)
