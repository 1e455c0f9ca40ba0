"""Converts a network for OpenVINO and ONNX Runtime, in each number format that they offer on a CPU."""

import os

# All three report their use to their makers unless told not to, and decide as they are imported.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import onnxruntime
import openvino
import torch
from onnxruntime import quantization

Run = Callable[[np.ndarray], list[np.ndarray]]


def kept(path: Path, write: Callable[[Path], Any]) -> Path:
    """Converting takes minutes, so it is done once."""
    if not (done := path.with_suffix(".done")).exists():
        write(path)
        done.touch()
    return path


def has_vnni() -> bool:
    cpu = Path("/proc/cpuinfo")
    return not cpu.exists() or any(flag in cpu.read_text() for flag in ["vnni", "asimddp"])


def with_openvino(
    network: torch.nn.Module, calibration: list[np.ndarray], folder: Path, threads: int
) -> Iterator[tuple[str, Run]]:
    core, example = openvino.Core(), calibration[0]

    def saved(name: str, make: Callable[[], Any]) -> Path:
        return kept(folder / f"{name}.xml", lambda path: openvino.save_model(make(), path, compress_to_fp16=False))

    def convert() -> Any:
        return openvino.convert_model(torch.export.export(network, (torch.from_numpy(example),)), input=[example.shape])

    def calibrate() -> Any:
        model, data = core.read_model(floats), nncf.Dataset(calibration)
        return nncf.quantize(model, data, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(calibration))

    def compiled(path: Path, **settings: str) -> Run:
        settings |= {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": str(threads)}
        request = core.compile_model(path, "CPU", settings).create_infer_request()
        return lambda pixels: list(request.infer([pixels]).values())

    floats = saved("openvino-f32", convert)
    yield "f32", compiled(floats, INFERENCE_PRECISION_HINT="f32")
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        yield "bf16", compiled(floats, INFERENCE_PRECISION_HINT="bf16")
    weights = saved("openvino-weights", lambda: nncf.compress_weights(core.read_model(floats)))
    yield "dynamic int8", compiled(weights, DYNAMIC_QUANTIZATION_GROUP_SIZE="64")
    yield "static int8", compiled(saved("openvino-static", calibrate))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: list[np.ndarray]) -> None:
        self.inputs = iter(inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"pixels": pixels} for pixels in self.inputs), None)


def with_onnxruntime(
    network: torch.nn.Module, calibration: list[np.ndarray], folder: Path, threads: int
) -> Iterator[tuple[str, Run]]:
    # Its documentation asks for weights of 7 bits where products of bytes can saturate.
    rounding = {"per_channel": True, "reduce_range": not has_vnni(), "weight_type": quantization.QuantType.QInt8}

    def export(path: Path) -> None:
        example = (torch.from_numpy(calibration[0]),)
        torch.onnx.export(network, example, path, input_names=["pixels"], opset_version=23, verbose=False)

    def dynamic(path: Path) -> None:
        quantization.quantize_dynamic(floats, path, op_types_to_quantize=["MatMul", "Gemm"], **rounding)

    def static(path: Path) -> None:
        settings = {
            "activation_type": quantization.QuantType.QUInt8,
            "op_types_to_quantize": ["Conv", "Add", "Relu", "MaxPool", "MatMul"],
        }
        quantization.quantize_static(floats, path, Calibration(calibration), **settings, **rounding)

    def session(path: Path) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Otherwise its threads go on spinning through the next runtime's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        opened = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda pixels: list(opened.run(None, {"pixels": pixels}))

    floats = kept(folder / "onnx-f32.onnx", export)
    yield "f32", session(floats)
    # It advises dynamic scales for transformers, and static ones for convolutions.
    if sum(isinstance(module, torch.nn.Conv2d) for module in network.modules()) > 1:
        yield "static int8", session(kept(folder / "onnx-static.onnx", static))
    else:
        yield "dynamic int8", session(kept(folder / "onnx-dynamic.onnx", dynamic))


RUNTIMES = {"openvino": with_openvino, "onnxruntime": with_onnxruntime}
