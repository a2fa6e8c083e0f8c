"""The recipes and helpers against PyTorch and sentence-transformers: ./dev test-pytorch."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from doc_pages import run_page
from harness import ROOT
from sentence_transformers import SentenceTransformer, models
from torch.nn import functional

from poolserve import steps

SENTENCES = [
    "Pooling turns many vectors into one.",
    "Short.",
    "A much longer sentence makes the other two need padding, on one side or the other.",
]


def assert_close(got, want):
    torch.testing.assert_close(torch.from_numpy(got), want)


@pytest.fixture(scope="module")
def recipes():
    with run_page("docs/recipes.md") as names:
        yield SimpleNamespace(**names)


@pytest.fixture(scope="module")
def minilm():
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


@pytest.fixture
def x():
    return torch.randn(2, 5, 13, 10, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=["right", "left"])
def encoded(request, minilm):
    minilm.tokenizer.padding_side = request.param
    with torch.no_grad():
        return minilm[0](minilm.tokenize(SENTENCES))


def test_sentence_embeddings(recipes, minilm, encoded):
    got = recipes.embed(encoded["token_embeddings"], encoded["attention_mask"])
    assert_close(got, minilm.encode(SENTENCES, convert_to_tensor=True))


def test_truncated_embeddings(recipes, minilm, encoded):
    got = recipes.embed_by("mean", encoded["token_embeddings"], encoded["attention_mask"], 128)
    options = {"truncate_dim": 128, "normalize_embeddings": True, "convert_to_tensor": True}
    assert_close(got, minilm.encode(SENTENCES, **options))


@pytest.mark.parametrize("mode", ["cls", "lasttoken", "max", "weightedmean"])
def test_other_pooling_modes(recipes, minilm, encoded, mode):
    tokens, mask = encoded["token_embeddings"].clone(), encoded["attention_mask"]
    want = models.Pooling(384, mode)(dict(encoded))["sentence_embedding"]
    if mode == "cls" and minilm.tokenizer.padding_side == "left":
        # There sentence-transformers may take position 0, which is padding, for the CLS token.
        want = tokens[encoded["input_ids"] == minilm.tokenizer.cls_token_id]
    if mode == "weightedmean":
        got = recipes.embed_weighted(tokens, mask)
    else:
        got = recipes.embed_by({"cls": "first", "lasttoken": "last"}.get(mode, mode), tokens, mask)
    assert_close(got, functional.normalize(want))


def test_embedding_bags(recipes):
    rows, starts = torch.tensor([3, 15, 3, 0, 7]), torch.tensor([0, 3, 3])
    table = torch.from_numpy(np.load(ROOT / "examples/models/table.npy"))
    assert_close(recipes.mean_bags(rows, starts), functional.embedding_bag(rows, table, starts))
    table, weights = torch.randn(1000, 48), torch.randn(5)
    want = functional.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)
    assert_close(recipes.weighted_bags(recipes.client.put(table), rows, starts, weights), want)


def test_image_descriptors(recipes, x):
    gem, pyramid = recipes.describe(x)
    assert_close(gem, functional.normalize(x.clamp(min=1e-6).pow(3).mean((2, 3)).pow(1 / 3)))
    levels = [functional.adaptive_max_pool2d(x, n).flatten(1) for n in (1, 2, 4)]
    assert_close(pyramid, torch.cat(levels, 1))


def test_speech_statistics(recipes, x):
    frames, attention = x[0], x[1, :, :, 0].softmax(1)
    mean = (attention[..., None] * frames).sum(1)
    std = (attention[..., None] * (frames - mean[:, None]) ** 2).sum(1).sqrt()
    assert_close(recipes.pool_frames(frames, attention), torch.cat([mean, std], 1))


@pytest.mark.parametrize(
    ("helper", "arguments"),
    [
        ("max_pool", (3,)),
        ("max_pool", (3, 2, 1, 2, True)),
        ("avg_pool", (3, 2, 1)),
        ("avg_pool", ((3, 4), 2, (1, 2), True, False)),
        ("adaptive_avg_pool", ((5, 7),)),
    ],
)
def test_helpers_take_pytorchs_arguments(recipes, x, helper, arguments):
    got = getattr(recipes.client, helper)(x, *arguments)
    assert_close(got, getattr(functional, f"{helper}2d")(x, *arguments))


def test_the_table_of_differences(recipes, x):
    run = recipes.client.run
    _, indices = functional.max_pool2d(x, 3, 2, 1, return_indices=True)
    assert_close(run(steps.pool("argmax", 3, 2, 1), x), indices)
    assert_close(run(steps.reduce("var", 1, correction=1), x), x.var(1))
    assert_close(run(steps.pool("lp", 2, p=3), x), functional.lp_pool2d(x.abs(), 3, 2))
    assert functional.lp_pool2d(x, 3, 2).isnan().any()
    assert_close(run(steps.normalize(axis=1), x * 1e-14), functional.normalize(x * 1e-14))
    assert_close(run(steps.reduce("sum"), x.to(torch.int8)), x.to(torch.int8).sum())
    with pytest.raises(RuntimeError):
        x.to(torch.int8).mean()


def test_strided_bfloat16(recipes, x):
    halves = x.bfloat16().to(memory_format=torch.channels_last)[:, 1:, ::2]
    got = recipes.client.max_pool(halves, 2)
    assert got.dtype.name == "bfloat16"
    assert_close(got.astype(np.float32), functional.max_pool2d(halves, 2).float())
