"""The Open Inference Protocol, through NVIDIA's unmodified client."""

import json
import queue
import uuid

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from harness import ROOT, Server, free_address
from raw_calls import fails
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, shared_memory

MODEL = "sentence_embedding"
X = np.random.default_rng(0).standard_normal((2, 5, 2048), np.float32)
MASK = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
MEANS = (X * MASK[..., None]).sum(1) / MASK.sum(1, keepdims=True)
EMBEDDING = MEANS / np.linalg.norm(MEANS, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def address():
    near = free_address()
    with Server("--models", ROOT / "examples/models", "--shm-listen", near):
        yield near


@pytest.fixture
def client(address):
    with triton.InferenceServerClient(address) as connected:
        yield connected


def inputs(**arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in arrays.items()
    ]


def adhoc(fn, **geometry):
    return {"steps": json.dumps([{"fn": fn, **(geometry or {"reduce": {}})}])}


def test_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(MODEL, "1") and client.is_model_ready("adhoc")
    assert not client.is_model_ready("absent") and not client.is_model_ready(MODEL, "2")
    assert "system_shared_memory" in client.get_server_metadata().extensions
    metadata = client.get_model_metadata(MODEL)
    assert [(one.name, one.datatype, one.shape) for one in metadata.inputs] == [
        ("x", "FP32", [-1, -1, -1]),
        ("mask", "INT64", [-1, -1]),
    ]
    config = client.get_model_config(MODEL, as_json=True)["config"]
    assert config["output"] == [
        {"name": "embedding", "data_type": "TYPE_FP32", "dims": ["-1", "-1"]}
    ]
    client.unregister_cuda_shared_memory()


def test_unary_and_its_statistics(client):
    def queued():
        return client.get_inference_statistics(MODEL).model_stats[0].inference_stats.queue.count

    before = queued()
    result = client.infer(MODEL, inputs(x=X, mask=MASK), request_id="seven")
    np.testing.assert_allclose(result.as_numpy("embedding"), EMBEDDING, atol=1e-6)
    assert (result.get_response().id, result.get_response().model_version) == ("seven", "1")
    assert queued() == before + 1


def test_only_the_outputs_asked_for_come_back_in_their_order(client):
    everything = client.infer(
        "image_pyramid", inputs(x=np.arange(64, dtype=np.uint16).reshape(8, 8))
    )
    names = [output.name for output in everything.get_response().outputs][:0:-1]
    some = client.infer(
        "image_pyramid",
        inputs(x=np.arange(64, dtype=np.uint16).reshape(8, 8)),
        outputs=[triton.InferRequestedOutput(name) for name in names],
    )
    assert [output.name for output in some.get_response().outputs] == names != []
    for name in names:
        np.testing.assert_array_equal(some.as_numpy(name), everything.as_numpy(name))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "i8", "f2", "f4", "f8"])
def test_adhoc_steps_on_each_dtype(client, dtype):
    x = np.array([0, 3, 0, 0]).astype(dtype)
    y = client.infer("adhoc", inputs(x=x), parameters=adhoc("max", pool={"kernel": [2]})).as_numpy(
        "y"
    )
    assert (y.dtype, y.tolist()) == (x.dtype, x[1:3].tolist())


def test_mistakes_are_named(client):
    good = inputs(x=X, mask=MASK)
    for model, given, options, cause in [
        ("absent", good, {}, "NOT_FOUND"),
        (MODEL, good, {"model_version": "2"}, "NOT_FOUND"),
        (MODEL, good[:1], {}, "mask"),
        (MODEL, good, {"parameters": adhoc("max")}, "steps"),
        (MODEL, good, {"outputs": [triton.InferRequestedOutput("other")]}, "other"),
        (MODEL, good, {"outputs": [triton.InferRequestedOutput("embedding", 3)]}, "classification"),
        ("adhoc", good[:1], {}, "steps"),
        ("adhoc", good[:1], {"parameters": adhoc("median")}, "median"),
        ("adhoc", inputs(x=np.zeros(1, np.uint64)), {"parameters": adhoc("max")}, "UINT64"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer(model, given, **options)


def test_typed_contents(address):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(address))

    def infer(datatype, contents, parameters=None):
        x = {
            "name": "x",
            "datatype": datatype,
            "shape": [3],
            "contents": contents,
            "parameters": parameters,
        }
        steps = {"steps": {"string_param": adhoc("min")["steps"]}}
        return stub.ModelInfer(
            service_pb2.ModelInferRequest(model_name="adhoc", inputs=[x], parameters=steps)
        )

    for datatype, dtype, field, values in [
        ("BOOL", "?", "bool", [True, False, True]),
        ("INT8", "i1", "int", [5, -128, 127]),
        ("UINT16", "u2", "uint", [65535, 300, 301]),
        ("INT64", "i8", "int64", [1, -(2**63), 0]),
        ("FP32", "f4", "fp32", [1.5, -2.5, 0]),
        ("FP64", "f8", "fp64", [1e300, 0.1, 3]),
    ]:
        reply = infer(datatype, {f"{field}_contents": values})
        assert np.frombuffer(reply.raw_output_contents[0], dtype).tolist() == [min(values)]
    for cause, datatype, contents in [
        ("does not fit", "INT8", {"int_contents": [1, 2, 128]}),
        ("4 elements", "INT8", {"int_contents": [1, 2, 3, 4]}),
        ("too few", "INT8", {"int_contents": [1, 2]}),
        ("does not suit", "FP16", {"fp32_contents": [1, 2, 3]}),
    ]:
        with fails("INVALID_ARGUMENT", cause):
            infer(datatype, contents)
    quantized = infer("UINT8", {"uint_contents": [1, 2, 3]}, {"scale": {"double_param": 0.5}})
    assert quantized.outputs[0].parameters["scale"].double_param == 0.5


def test_a_stream_keeps_the_order_and_survives_a_failure(client):
    replies = queue.Queue()
    client.start_stream(lambda result, error: replies.put((result, error)))
    sizes = [3_000_000, 1, 500_000, 2]
    for size in sizes:
        client.async_stream_infer(
            "adhoc",
            inputs(x=np.ones(size, np.float32)),
            parameters=adhoc("sum"),
            enable_empty_final_response=True,
        )
        client.async_stream_infer("absent", inputs(x=X))
    for size in sizes:
        assert replies.get(timeout=100)[0].as_numpy("y") == size
        assert "absent" in str(replies.get(timeout=100)[1])


def test_shared_memory(client):
    key, size = f"/test-{uuid.uuid4()}", X.nbytes + EMBEDDING.nbytes
    memory = shared_memory.create_shared_memory_region("r", key, size)
    try:
        shared_memory.set_shared_memory_region(memory, [X])
        client.register_system_shared_memory("r", key, size)
        assert client.get_system_shared_memory_status().regions["r"].byte_size == size
        x = triton.InferInput("x", X.shape, "FP32")
        x.set_shared_memory("r", X.nbytes)
        output = triton.InferRequestedOutput("embedding")
        output.set_shared_memory("r", EMBEDDING.nbytes, offset=X.nbytes)

        reply = client.infer(MODEL, [x, *inputs(mask=MASK)], outputs=[output]).get_response()
        assert list(reply.raw_output_contents) == [b""]
        got = shared_memory.get_contents_as_numpy(
            memory, np.float32, EMBEDDING.shape, X.nbytes
        ).copy()
        np.testing.assert_allclose(got, EMBEDDING, atol=1e-6)

        client.unregister_system_shared_memory()
        assert not client.get_system_shared_memory_status().regions
    finally:
        shared_memory.destroy_shared_memory_region(memory)
