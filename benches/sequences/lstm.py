"""Prints ONNX Runtime's time, on one thread, for the LSTMs of `cargo bench --bench sequences -- lstm`."""

import timeit
from functools import partial

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

STEPS, UNITS = 200, 256


def session() -> onnxruntime.InferenceSession:
    random = np.random.default_rng(1)
    shapes = {"w": (1, 4 * UNITS, UNITS), "r": (1, 4 * UNITS, UNITS), "b": (1, 8 * UNITS)}
    weights = [
        numpy_helper.from_array(random.uniform(-0.06, 0.06, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    node = helper.make_node("LSTM", ["x", *shapes], ["y"], hidden_size=UNITS)
    graph = helper.make_graph([node], "lstm", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def main() -> None:
    lstm = session()
    for batch in (1, 16):
        x = np.random.default_rng(2).standard_normal((STEPS, batch, UNITS), np.float32)
        seconds = min(timeit.repeat(partial(lstm.run, None, {"x": x}), number=1, repeat=40))
        print(f"Batch {batch}: {seconds * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
