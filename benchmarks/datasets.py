"""Seeded problems, images that packages ship, and the files of a data directory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import signal, sparse
from sklearn.datasets import load_diabetes, load_digits, load_sample_image
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import PolynomialFeatures, scale


def _response(X, coef, rng, signal_to_noise=3.0):
    clean = X @ coef
    return 1 + clean + clean.std(axis=0) / signal_to_noise * rng.standard_normal(clean.shape)


def gaussian(
    n_samples, n_features, correlation=0.5, *, informative=50, n_targets=1, group_size=1, seed=0
):
    """Return C-ordered X, whose neighbouring columns have the given correlation, and y."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((n_samples, n_features))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    X = np.ascontiguousarray(signal.lfilter([1], [1, -correlation], noise))
    coef = np.zeros((n_targets, n_features // group_size, group_size))
    for groups in coef:
        chosen = rng.permutation(len(groups))[: informative // group_size]
        groups[chosen] = rng.standard_normal((len(chosen), group_size))
    return X, _response(X, coef.reshape(n_targets, -1).T.squeeze(), rng)


def spectra(n_samples, n_features):
    """Return mixtures of overlapping peaks, as collinear as infrared spectra, and one amount."""
    rng = np.random.default_rng(0)
    centres, widths = rng.uniform(0, 1, (40, 1)), rng.uniform(0.02, 0.2, (40, 1))
    peaks = np.exp(-0.5 * ((np.linspace(0, 1, n_features) - centres) / widths) ** 2)
    amounts = rng.lognormal(sigma=0.5, size=(n_samples, len(peaks)))
    X = amounts @ peaks + 0.01 * rng.standard_normal((n_samples, n_features))
    return X, amounts[:, 0] + 0.05 * rng.standard_normal(n_samples)


def diabetes(degree=1):
    """Return the diabetes data with standardised polynomial terms."""
    X, y = load_diabetes(return_X_y=True)
    return scale(PolynomialFeatures(degree, include_bias=False).fit_transform(X)), y


def digits():
    """Return raw pixels, some of them constant, and the digit as a number."""
    X, y = load_digits(return_X_y=True)
    return np.ascontiguousarray(X), y.astype(float)


def text(n_documents, n_terms, length=100, *, seed=0):
    """Return CSR tf-idf of documents whose words follow Zipf's law within topics, and y."""
    rng = np.random.default_rng(seed)
    lengths = 1 + rng.lognormal(np.log(length), 0.5, n_documents).astype(int)
    documents = np.repeat(np.arange(n_documents), lengths)
    ranks = (n_terms ** rng.random(len(documents))).astype(int) - 1  # P(rank) ∝ 1 / rank
    # Half of the words come from the document's topic, which has a ranking of its own.
    shifts = rng.integers(n_terms, size=50)[rng.integers(50, size=n_documents)]
    terms = (ranks + shifts[documents] * rng.integers(2, size=len(ranks))) % n_terms
    counts = sparse.csr_matrix((np.ones(len(terms)), (documents, terms)), (n_documents, n_terms))
    X = TfidfTransformer().fit_transform(counts)
    return X, _response(X, rng.standard_normal(n_terms) * (rng.random(n_terms) < 0.05), rng)


def low_rank(shape, rank, noise, *, seed=0):
    """Return a matrix of this rank, whose entries have unit variance, plus noise."""
    rng = np.random.default_rng(seed)
    full = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    return full / np.sqrt(rank) + noise * rng.standard_normal(shape)


def hide(full, observed):
    """Return a copy in which all but a share of the cells are NaN."""
    return np.where(np.random.default_rng(1).random(full.shape) < observed, full, np.nan)


def ratings(n_users, n_items, count, *, seed=0):
    """Return up to `count` stars from 1 to 5, for items of very uneven popularity, as COO."""
    rng = np.random.default_rng(seed)
    pairs = rng.integers(n_users, size=count) * n_items
    pairs += (n_items * rng.random(count) ** 2).astype(int)
    pairs.sort()
    users, items = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], n_items)
    stars = 3.5 + 0.7 * rng.standard_normal(len(users))
    stars += rng.normal(0, 0.4, n_users)[users] + rng.normal(0, 0.4, n_items)[items]
    for strength in 0.4 / np.sqrt(np.arange(1, 11)):
        stars += (
            strength * rng.standard_normal(n_users)[users] * rng.standard_normal(n_items)[items]
        )
    return sparse.coo_array((stars.round().clip(1, 5), (users, items)), (n_users, n_items))


def noisy(image, noise):
    """Return an image with Gaussian noise."""
    return image + noise * np.random.default_rng(0).standard_normal(image.shape)


def undersampled(image):
    """Return the k-space of an image, and a mask of its middle rows and 40% of the rest."""
    mask = np.random.default_rng(1).random(image.shape) < 0.4
    mask[len(image) * 7 // 16 : len(image) * 9 // 16] = True
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image), norm="ortho")), mask


def grey_image(name):
    """Return scikit-learn's "china" or "flower" photograph, in grey levels from 0 to 1."""
    return load_sample_image(f"{name}.jpg").mean(axis=2) / 255


def patches(image, count, shape, seed=0):
    """Return patches from distinct random places, as centred rows of unit norm."""
    windows = np.lib.stride_tricks.sliding_window_view(image, shape)
    places = np.random.default_rng(seed).choice(np.prod(windows.shape[:2]), count, replace=False)
    rows = windows[np.unravel_index(places, windows.shape[:2])].reshape(count, -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def load(file, standardize=True):
    """Return X and y from a .npz file. Sparse counts become tf-idf."""
    with np.load(file) as arrays:
        y = arrays["y"].astype(float)
        if "indptr" in arrays:
            parts = arrays["data"].astype(float), arrays["indices"], arrays["indptr"]
            counts = sparse.csc_matrix(parts, shape=tuple(arrays["shape"]))
            return TfidfTransformer().fit_transform(counts).tocsr(), y
        X = np.ascontiguousarray(arrays["X"], dtype=float)
    return scale(X) if standardize else X, y


def present(directory: Path, *names: str) -> Iterator[tuple[str, Path]]:
    """Yield the names that have a .npz file in `directory`, each with its file."""
    return ((name, file) for name in names if (file := directory / f"{name}.npz").exists())


def draw_targets(family, create_data, *shape, **options):
    """Return the X of ``create_data(*shape, **options)``, and a y of one of glmnet's families."""
    X, scores = create_data(*shape, **options)
    rng, scores = np.random.default_rng(1), scale(scores)
    match family:
        case "binomial":
            return X, (scores > np.median(scores)).astype(int)
        case "multinomial":
            return X, scores.argmax(axis=1)
        case "poisson":
            return X, rng.poisson(np.exp(scores)).astype(float)
        case "gamma":
            return X, rng.gamma(2.0, np.exp(scores))
        case "cox":  # times in days, so some are tied
            event_times, censoring_times = rng.exponential([np.exp(-scores), 2 + 0 * scores])
            days = np.ceil(365 * np.minimum(event_times, censoring_times))
            return X, np.column_stack([event_times < censoring_times, days])
    return X, scores
