"""Infers the shape of every tensor of an ONNX model."""

from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path


def tensor_types(model: Path) -> dict[str, str] | None:
    """Gives each tensor's type as a profile writes it, as in "float[1,8]". None without the onnx package."""
    status = model.stat()
    return _infer_once(model, status.st_size, status.st_mtime_ns) if find_spec("onnx") else None


@lru_cache(maxsize=8)
def _infer_once(model: Path, *_version: int) -> dict[str, str]:
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(model, "protobuf", load_external_data=False)).graph
    found: dict[str, tuple[int, list[object]]] = {
        each.name: (tensor.elem_type, [dim.dim_value if dim.HasField("dim_value") else "?" for dim in tensor.shape.dim])
        for each in (*graph.input, *graph.value_info, *graph.output)
        if (tensor := each.type.tensor_type).HasField("shape")
    }
    found |= {each.name: (each.data_type, list(each.dims)) for each in graph.initializer}
    return {
        name: f"{onnx.TensorProto.DataType.Name(element).lower()}[{','.join(map(str, dims))}]"
        for name, (element, dims) in found.items()
    }
