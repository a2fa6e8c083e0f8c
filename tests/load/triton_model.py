"""A model for Triton's Python backend that runs the ONNX file beside it."""

from pathlib import Path

import onnxruntime
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The benchmark gives each server one core.
        path = Path(arguments["model_repository"], "model.onnx")
        self.session = onnxruntime.InferenceSession(path, options)

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        [y] = self.session.run(None, inputs)
        return backend.InferenceResponse([backend.Tensor("y", y)])
