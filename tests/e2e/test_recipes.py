"""The recipes against NumPy and pandas. tests/pytorch has the comparisons that need PyTorch."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from doc_pages import run_page
from harness import ROOT
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture(scope="module")
def recipes():
    with run_page("docs/recipes.md") as names:
        yield SimpleNamespace(**names)


def unit(rows):
    return np.array(rows) / np.linalg.norm(rows, axis=-1, keepdims=True)


def blocks(image, size, fold):
    rows, columns = (range(0, length, size) for length in image.shape)
    return np.array([[fold(image[r : r + size, c : c + size]) for c in columns] for r in rows])


@pytest.mark.parametrize("side", ["left", "right"])
def test_sentence_embeddings(recipes, rng, side):
    tokens = rng.standard_normal((3, 9, 24), np.float32)
    mask = (np.arange(9) < np.array([[9], [4], [1]])).astype(np.int64)
    mask = mask[:, ::-1] if side == "left" else mask
    tokens[mask == 0] = np.nan
    kept = [row[keep == 1] for row, keep in zip(tokens, mask, strict=True)]

    assert_allclose(recipes.embed(tokens, mask), unit([t.mean(0) for t in kept]), atol=1e-6)
    for fn, rows in {
        "first": [t[0] for t in kept],
        "last": [t[-1] for t in kept],
        "max": [t.max(0) for t in kept],
    }.items():
        assert_allclose(recipes.embed_by(fn, tokens, mask, 8), unit([r[:8] for r in rows]), 2e-5)
    weighted = [(np.flatnonzero(keep) + 1) @ t for t, keep in zip(kept, mask, strict=True)]
    assert_allclose(recipes.embed_weighted(tokens, mask), unit(weighted), atol=1e-6)


def test_late_chunking_and_packed_batches(recipes, rng):
    tokens = rng.standard_normal((50, 24), np.float32)
    spans = [[0, 20], [15, 40], [39, 50]]
    chunks = unit([tokens[begin:end].mean(0) for begin, end in spans])
    assert_allclose(recipes.embed_chunks(tokens, spans), chunks, atol=1e-6)
    packed = unit([part.mean(0) for part in np.split(tokens, [7, 8])])
    assert_allclose(recipes.embed_packed(tokens, [7, 1, 42]), packed, atol=1e-6)


def test_embedding_bags(recipes):
    table = np.load(ROOT / "examples/models/table.npy")
    rows, starts = [3, 15, 3, 0], [0, 3, 3]
    means = [table[[3, 15, 3]].mean(0), np.zeros(4), table[0]]
    assert_allclose(recipes.mean_bags(rows, starts), means, 4e-6)
    weights = np.array([1, 2, 0.5, -1], np.float32)
    sums = [1.5 * table[3] + 2 * table[15], np.zeros(4), -table[0]]
    assert_allclose(recipes.weighted_bags(recipes.client.put(table), rows, starts, weights), sums)


def test_image_descriptors(recipes, rng):
    features = rng.standard_normal((2, 5, 8, 12), np.float32)
    gem, pyramid = recipes.describe(features)
    assert_allclose(gem, unit(np.cbrt((features.clip(1e-6) ** 3).mean((2, 3)))), 4e-5)
    levels = [features.reshape(2, 5, n, 8 // n, n, 12 // n).max((3, 5)) for n in (1, 2, 4)]
    assert_array_equal(pyramid, np.hstack([level.reshape(2, -1) for level in levels]))


def test_speech_statistics(recipes, rng):
    frames = rng.normal(3, 1, (2, 40, 6)).astype(np.float32)
    attention = rng.dirichlet(np.ones(40), 2).astype(np.float32)
    mean = np.einsum("bt,btc->bc", attention, frames)
    std = np.sqrt(np.einsum("bt,btc->bc", attention, (frames - mean[:, None]) ** 2))
    assert_allclose(recipes.pool_frames(frames, attention), np.hstack([mean, std]), 2e-5)


def test_image_pyramid_with_odd_edges(recipes, rng):
    image = rng.integers(0, 65536, (37, 51), np.uint16)
    for size, level in zip((2, 4, 8), recipes.pyramid(image), strict=True):
        assert_array_equal(level, blocks(image, size, np.mean).round().astype("u2"), strict=True)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("no_data", [-9999, np.nan])
def test_raster_pyramid_with_holes(recipes, rng, no_data):
    raster = rng.uniform(100, 200, (21, 19)).astype(np.float32)
    raster[3:13, 2:11] = no_data
    first = blocks(np.where(raster == no_data, np.nan, raster), 2, np.nanmean)
    second = blocks(first, 2, np.nanmean)
    assert np.isnan(second).any()
    for got, want in zip(recipes.overviews(raster, no_data), (first, second), strict=True):
        assert_allclose(got, want, 1e-5)


def test_rolling_statistics(recipes, rng):
    series = rng.standard_normal((400, 3)).cumsum(0) + 100
    series[rng.random(series.shape) < 0.1] = np.nan
    series[200:250, 1] = np.nan
    windows = pd.DataFrame(series).rolling(30, min_periods=5)
    got = recipes.rolling(series)
    for name in ("mean", "max", "std"):
        assert_allclose(got[name], windows.agg(name), 1e-8)
