"""Hosts an exported stage on KServe's model server: `python kserve_host.py DIR STAGE PORT`.

KServe listens on every interface, so run this only in a network namespace.
"""

import sys

import kserve
import onnxruntime
from kserve.utils.numpy_codec import from_np_dtype


class Stage(kserve.Model):
    def __init__(self, folder, name):
        super().__init__(name)
        self.session = onnxruntime.InferenceSession(f"{folder}/{name}/1/model.onnx")
        self.ready = True

    def predict(self, request, headers=None):
        arrays = self.session.run(None, {tensor.name: tensor.as_numpy() for tensor in request.inputs})
        outputs = [
            kserve.InferOutput(port.name, list(array.shape), from_np_dtype(array.dtype), array)
            for port, array in zip(self.session.get_outputs(), arrays, strict=True)
        ]
        return kserve.InferResponse(
            request.id,
            self.name,
            outputs,
            use_binary_outputs=request.use_binary_outputs,
            requested_outputs=request.request_outputs,
        )


if __name__ == "__main__":
    folder, name, port = sys.argv[1:]
    kserve.ModelServer(http_port=int(port), enable_grpc=False).start([Stage(folder, name)])
