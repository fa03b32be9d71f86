import numpy as np
import pytest
from onnx import TensorProto, helper

from perfgate.commands.profile_model import profile_model
from perfgate.errors import PerfgateError
from perfgate.kinds.model import ModelLaunch
from perfgate.kinds.model.inputs.feed import make_feed
from perfgate.kinds.standalone import standalone_config
from perfgate.options import RunOptions
from tests.onnx_models import model_of


@pytest.fixture
def feed(tmp_path):
    def arrays(tensors, seed=0, files=None, **settings):
        inputs = [{"name": n, "dtype": dtype, "shape": shape, "stored_shape": None} for n, dtype, shape in tensors]
        (tmp_path / "m.onnx").write_text("no graph")
        spec, (case,) = {"model": tmp_path / "m.onnx"}, standalone_config("m.onnx", settings).cases
        launch = ModelLaunch(spec=spec, cores=1, case=case, input_files=files or {})
        return {name: np.load(path) for name, path in make_feed(inputs, launch, seed, tmp_path).files.items()}

    return arrays


def test_a_transformers_inputs_are_valid_without_settings(feed):
    names = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    ids, mask, types, positions = feed([(name, "int64", ["batch_size", "sequence_length"]) for name in names]).values()
    assert ids.shape == (1, 32) and 1 <= ids.min() < ids.max() < 100
    assert (mask == 1).all() and (types == 0).all() and positions.tolist() == [list(range(32))]


@pytest.mark.parametrize(
    ("shape", "dims", "expected"),
    [
        ([None, 3, "height", "width"], {}, (1, 3, 224, 224)),
        ([None, 4], {"batch_size": 8}, (8, 4)),
        (["past_sequence_length + 1"], {"past_sequence_length": 7}, (8,)),
        (["sequence_length", "total_sequence_length"], {"sequence_length": 5}, (5, 5)),
    ],
)
def test_open_dimensions(feed, shape, dims, expected):
    assert feed([("x", "float32", shape)], dims=dims)["x"].shape == expected


def test_values_depend_on_the_seed_and_the_name_alone(feed):
    x, y = ("x", "float32", [9]), ("y", "float32", [9])
    assert (feed([x])["x"] == feed([y, x])["x"]).all()
    assert (feed([x])["x"] != feed([x], seed=1)["x"]).all()


def test_a_length_measures_an_input_whose_rank_only_the_config_gives(feed):
    arrays = feed([("x", "float32", []), ("x_len", "int64", [1])], inputs={"x": {"shape": [1, 50]}})
    assert arrays["x_len"].tolist() == [50]


def test_range_fill_and_shape(feed):
    specs = {"a": {"range": [5, 7]}, "b": {"fill": "0.5", "shape": ["n", "2"]}, "c": {"fill": "true"}}
    a, b, c = feed(
        [("a", "int32", [99]), ("b", "float16", []), ("c", "bool", [])], inputs=specs, dims={"n": 3}
    ).values()
    assert (set(a), b.tolist(), c) == ({5, 6}, [[0.5, 0.5]] * 3, True)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"inputs": {"pixel": {"fill": "1"}}}, "Did you mean 'pixels'"),
        ({"dims": {"bach": 1}}, "Did you mean 'batch'"),
        ({"inputs": {"pixels": {"range": [0, 999]}}}, "cannot take these values"),
        ({"dims": {"batch": 10**12}}, "over the limit"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_errors(feed, settings, said):
    with pytest.raises(PerfgateError, match=said):
        feed([("pixels", "uint8", ["batch"])], **settings)


def test_a_file_is_used_as_it_is_and_never_unpickled(feed, tmp_path):
    path, x = tmp_path / "given.npy", [("x", "int64", [None])]
    np.save(path, np.array([3, 4], np.int64))
    assert feed(x, files={"x": path})["x"].tolist() == [3, 4]
    np.save(path, np.array([{}], dtype=object), allow_pickle=True)
    with pytest.raises(PerfgateError, match="not a plain"):
        feed(x, files={"x": path})


NUMPY_TYPES = "FLOAT DOUBLE FLOAT16 BOOL STRING INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
OTHER_TYPES = "BFLOAT16 FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ INT4 UINT4 FLOAT8E8M0 INT2 UINT2"


@pytest.mark.parametrize("types", [NUMPY_TYPES, OTHER_TYPES], ids=["numpy's", "others"])
def test_the_runtime_takes_every_tensor_type(tmp_path, types):
    names = types.split()
    nodes = [helper.make_node("Shape" if name == "STRING" else "Cast", [name], [f"{name}_out"]) for name in names]
    for node in nodes:
        node.attribute.extend([helper.make_attribute("to", TensorProto.INT64)] * (node.op_type == "Cast"))
    inputs = [(name, getattr(TensorProto, name), ["batch", 4]) for name in names]
    model = model_of(nodes, inputs, [(f"{name}_out", TensorProto.INT64, None) for name in names], opset=25)
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    profile, _ = profile_model(
        str(tmp_path / "m.onnx"), {"options": {"graph_optimization": "disable"}}, RunOptions(), "shape"
    )
    assert len({key.shape.split("[")[0] for key in profile.groups}) >= len(names)
