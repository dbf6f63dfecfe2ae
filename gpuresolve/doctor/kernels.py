"""A matrix product and a convolution in each framework.

The environment's own Python runs this text, so it imports nothing of gpuresolve and keeps to Python 3.7.
The numbers are small integers, for which every precision that a GPU may choose gives exact results.
"""

from __future__ import annotations

import json
import sys
from importlib import import_module
from typing import Any

SIZE = 16
MATRIX = [[float((3 * row + column * column) % 7 - 3) for column in range(SIZE)] for row in range(SIZE)]
KERNEL = [[1.0, 0.0, -2.0], [2.0, 1.0, 0.0], [-1.0, 3.0, 1.0]]
RESULT_MARK = "gpuresolve-result "

#: A function below takes the framework's module, and whether to use the GPU. It returns the device's name, the
#: product of MATRIX with itself, and MATRIX correlated with KERNEL.


def torch(torch: Any, gpu: bool) -> tuple[str, Any, Any]:
    matrix, kernel = (torch.tensor(values, device="cuda" if gpu else "cpu") for values in (MATRIX, KERNEL))
    filtered = torch.nn.functional.conv2d(matrix[None, None], kernel[None, None])
    return torch.cuda.get_device_name() if gpu else "CPU", matrix @ matrix, filtered[0, 0]


def jax(jax: Any, gpu: bool) -> tuple[str, Any, Any]:
    device = jax.devices("gpu" if gpu else "cpu")[0]
    with jax.default_device(device):
        matrix, kernel = jax.numpy.array(MATRIX), jax.numpy.array(KERNEL)
        filtered = jax.lax.conv(matrix[None, None], kernel[None, None], (1, 1), "VALID")
        return device.device_kind if gpu else "CPU", matrix @ matrix, filtered[0, 0]


def cupy(cupy: Any, gpu: bool) -> tuple[str, Any, Any] | None:
    if not gpu:
        return None
    matrix, kernel = cupy.array(MATRIX, "float32"), cupy.array(KERNEL, "float32")
    filtered = import_module("cupyx.scipy.ndimage").correlate(matrix, kernel)
    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), matrix @ matrix, filtered[1:-1, 1:-1]


def tensorflow(tf: Any, gpu: bool) -> tuple[str, Any, Any]:
    tf.config.set_soft_device_placement(False)
    with tf.device("GPU:0" if gpu else "CPU:0"):
        matrix, kernel = tf.constant(MATRIX), tf.constant(KERNEL)
        filtered = tf.nn.conv2d(tf.reshape(matrix, (1, SIZE, SIZE, 1)), tf.reshape(kernel, (3, 3, 1, 1)), 1, "VALID")
        return "GPU" if gpu else "CPU", tf.matmul(matrix, matrix).numpy(), filtered.numpy()[0, :, :, 0]


def onnxruntime(ort: Any, gpu: bool) -> tuple[str, Any, Any]:
    if gpu and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    provider = "CUDAExecutionProvider" if gpu else "CPUExecutionProvider"
    session = ort.InferenceSession(_onnx_model(), providers=[provider])
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} could not be loaded")
    session.disable_fallback()
    product, filtered = session.run(None, {"matrix": [[MATRIX]], "kernel": [[KERNEL]]})
    return "GPU" if gpu else "CPU", product[0, 0], filtered[0, 0]


def _onnx_model() -> bytes:
    """Written as raw protobuf, because the environment need not have the onnx package. Numbers are onnx.proto's."""

    def message(*fields: tuple[int, int | bytes]) -> bytes:
        return b"".join(
            bytes([number << 3, value])
            if isinstance(value, int)
            else bytes([number << 3 | 2, len(value) & 0x7F | 0x80, len(value) >> 7]) + value
            for number, value in fields
        )

    def floats(name: bytes) -> bytes:
        return message((1, name), (2, message((1, message((1, 1))))))

    product = message((1, b"matrix"), (1, b"matrix"), (2, b"product"), (4, b"MatMul"))
    filtered = message((1, b"matrix"), (1, b"kernel"), (2, b"filtered"), (4, b"Conv"))
    inputs = [(11, floats(b"matrix")), (11, floats(b"kernel"))]
    outputs = [(12, floats(b"product")), (12, floats(b"filtered"))]
    graph = message((1, product), (1, filtered), (2, b"check"), *inputs, *outputs)
    return message((1, 8), (7, graph), (8, message((2, 13))))


FRAMEWORKS = {run.__name__: run for run in (torch, jax, cupy, tensorflow, onnxruntime)}

if __name__ == "__main__":
    result = FRAMEWORKS[sys.argv[1]](import_module(sys.argv[1]), sys.argv[2] == "gpu")
    print("\n" + RESULT_MARK + json.dumps(result and [result[0], result[1].tolist(), result[2].tolist()]))
