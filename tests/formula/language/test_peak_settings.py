"""A setting of a peak binds, and binds the peak that it names."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

PEAKS = "signal = " + "gaussian(wavelength) + " * 3 + "polynomial(wavelength)"


@pytest.fixture
def spectrum(cases):
    """Peaks at 470, 495 and 520, whose sigmas are 10, 8 and 12."""
    return pd.read_csv(cases / "three-peaks.csv")


@pytest.mark.parametrize(
    ("settings", "quantity", "value"),
    [
        ({"bounds": {"sigma2": (None, 5)}}, "sigma2", 5),
        ({"constraints": ["fwhm2 < 17"]}, "fwhm2", 17),
        ({"bounds": {"sigma3": (None, 9)}}, "sigma3", 9),
        ({"constraints": ["sigma1 > sigma3"]}, "sigma1/sigma3", 1),
        ({"constraints": ["sigma1/sigma2 < 1"]}, "sigma1/sigma2", 1),
        ({"constraints": ["fwhm1 = fwhm2"]}, "sigma1/sigma2", 1),
        ({"fixed": {"sigma1": 8}}, "sigma1", 8),
        ({"fixed": {"sigma3": 5}}, "sigma3", 5),
        ({"fixed": {"area3": 160}}, "area3", 160),
        ({"fixed": {"sigma1": 8}, "bounds": {"centre2": (0, None)}}, "sigma1", 8),
        ({"bounds": {"sigma1": (0, 8), "centre1": (400, 600)}}, "sigma1", 8),
        ({"start": {"sigma1": 12, "sigma2": -10, "sigma3": 8}}, "centre1", 470.04),
    ],
)
def test_peaks_stay_in_order_with_positive_widths(single, spectrum, settings, quantity, value):
    fit = single(PEAKS, spectrum, **settings)
    assert fit.derive(quantity).value == pytest.approx(value, rel=1e-4)
    assert all(fit.params_[f"{name}{i}"] > 0 for name in ("sigma", "height") for i in (1, 2, 3))
    assert np.digitize(fit.peaks_["centre"], [480, 500]).tolist() == [0, 1, 2]


def test_a_fixed_width_gives_the_least_squares_fit_of_that_peak(single, spectrum):
    x, y = spectrum.to_numpy().T

    def residuals(p):
        peaks = p[:3] * np.exp(-0.5 * ((x[:, None] - p[3:6]) / [8, *p[6:8]]) ** 2)
        return peaks.sum(axis=1) + p[8] + p[9] * x - y

    best = least_squares(residuals, [5, 8, 4, 470, 495, 520, 8, 12, 0, 0], x_scale="jac")
    assert single(PEAKS, spectrum, fixed={"sigma1": 8}).rss_ == pytest.approx(2 * best.cost)


@pytest.mark.parametrize(
    "place", [{"start": {"centre1": 520}}, {"bounds": {"centre1": (510, 530)}}]
)
def test_a_setting_of_a_centre_chooses_another_order(single, spectrum, place):
    fit = single(PEAKS, spectrum, fixed={"sigma1": 12}, **place)
    assert fit.peaks_["centre"].tolist() == pytest.approx([520, 470, 495], abs=0.2)


@pytest.mark.parametrize("centres", [(470, 495, 520), (520, 470, 495)])
def test_a_setting_stays_on_the_peak_that_its_start_names(single, spectrum, centres):
    start = {f"centre{i}": centre for i, centre in enumerate(centres, 1)}
    fit = single(PEAKS, spectrum, fixed={"sigma1": 8}, start=start)
    assert fit.peaks_["centre"].tolist() == pytest.approx(centres, abs=5)


@pytest.mark.parametrize(("height", "centre"), [(1, 4.95), (1, 5.05), (-0.5, 4)])
def test_a_narrow_peak_or_dip_may_sit_on_a_broad_one(single, warned, rng, height, centre):
    x = np.linspace(0, 10, 200)
    y = height * np.exp(-8 * (x - centre) ** 2) + np.exp(-((x - 5) ** 2) / 8)
    table = pd.DataFrame({"x": x, "y": y + rng.normal(0, 0.005, 200)})
    fit = single("y = gaussian(x) + gaussian(x)", table, bounds={"sigma1": (0, 1)})
    assert fit.peaks_["centre"].tolist() == pytest.approx([centre, 5], abs=0.02)
    assert not warned(fit)
