import onnxruntime
import torch

from pg_automl.common.families import KERAS
from pg_automl.common.layout import Column, Layout
from pg_automl.data.encoder import Encoder
from pg_automl.data.kinds.vector import tensor_input
from pg_automl.data.targets import given_target
from pg_automl.hyperparameters.config import Architecture
from pg_automl.inference.model import MemberCard, Model, ModelCard
from pg_automl.inference.onnx_export import to_onnx
from pg_automl.models.building import build
from pg_automl.training.predictor import Predictor


def test_a_keras_model_exports_with_any_batch_size():
    layers = [
        ("Embedding", {"input_dim": 5, "output_dim": 3}),
        ("Conv1D", {"filters": 2, "kernel_size": 2, "padding": "same"}),
        ("LSTM", {"units": 2, "return_sequences": True}),
        ("GRU", {"units": 2}),
        ("Dense", {"units": 2, "activation": "softmax"}),
    ]
    config = [{"class_name": kind, "config": options} for kind, options in layers]
    architecture = Architecture(KERAS, 1, {"class_name": "Sequential", "config": config})
    target = given_target(Column("y", "text", "text", (2,), ("a", "b")))
    encoder = Encoder("classification", (tensor_input("x", (3,), 1.0),), (target,), tensors=True)
    card = ModelCard(encoder, Layout((Column("x", "array"),)), (MemberCard(architecture),))
    predictor = Predictor(Model(card, [build(architecture, encoder.schema)]))
    session = onnxruntime.InferenceSession(to_onnx(predictor))
    for rows in (1, 7):
        codes = torch.randint(5, (rows, 3)).float()
        (found,) = session.run(["probabilities"], {"x": codes.numpy()})
        expected = predictor(predictor.encode({"x": row} for row in codes.tolist()))
        torch.testing.assert_close(torch.from_numpy(found).double(), expected, atol=1e-5, rtol=0)
