"""Classifies a photograph with ResNet-18, whose two pooling layers run on a poolserve server.

    ./dev resnet [PHOTO]

It fails unless the top five are those of PyTorch alone. The default photograph is scikit-learn's
sample china.jpg, from flickr.com/photos/danielbuechele, under CC BY 2.0.
"""

import os
import sys
from typing import Any

import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import poolserve
from poolserve import steps


def on_server(client: poolserve.Client, step: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    pipelines = {"y": [step]}
    algorithm = client.explain(pipelines, {"x": x}).steps[0].algorithm
    result = client.call(pipelines, {"x": x})
    y = torch.from_numpy(result.outputs["y"])
    print(
        f"{step['fn']}: {list(x.shape)} -> {list(y.shape)}"
        f" by {result.device} {algorithm} in {1e6 * result.compute_seconds:.0f} us"
    )
    return y


def main() -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    if len(sys.argv) > 1:
        photo = Image.open(sys.argv[1]).convert("RGB")
    else:
        photo = Image.fromarray(load_sample_image("china.jpg"))
    batch = prepare(photo)[None]

    address = os.environ.get("POOLSERVE_SERVER", "localhost:8001")
    with torch.inference_mode(), poolserve.Client(address) as client:
        expected = model(batch)[0].softmax(0).topk(5)

        x = model.act1(model.bn1(model.conv1(batch)))
        x = on_server(client, steps.pool("max", 3, stride=2, padding=1), x)
        x = model.layer4(model.layer3(model.layer2(model.layer1(x))))
        x = on_server(client, steps.global_pool("mean", keepdims=False), x)
        got = model.fc(x)[0].softmax(0).topk(5)

    labels = timm.data.ImageNetInfo()
    print(f"\n{'poolserve':>10} {'PyTorch':>10}")
    for index, ours, theirs in zip(got.indices, got.values, expected.values, strict=True):
        print(f"{ours:10.6f} {theirs:10.6f}  {labels.index_to_description(int(index))}")
    if not torch.equal(got.indices, expected.indices):
        sys.exit(f"The top five differ: PyTorch's are {expected.indices.tolist()}")
    print("The top five are PyTorch's.")


if __name__ == "__main__":
    main()
