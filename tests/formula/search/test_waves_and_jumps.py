import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize("seed", range(4))
def test_a_plane_wave_on_scattered_points(seed, single, codes):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 10, (2, 200))
    truth = {"a": 2, "kx": rng.uniform(1, 4), "kz": rng.uniform(-4, 4), "p": 1, "c": 3}
    y = 2 * np.sin(truth["kx"] * x + truth["kz"] * z + 1) + 3
    model = single("y = a*sin(kx*x+kz*z+p)+c", pd.DataFrame({"x": x, "z": z, "y": y}))
    assert model.params_ == pytest.approx(truth)
    assert not codes(model)


@pytest.mark.parametrize("depth", [0.6, 1.7, 2.405, 3.8])
def test_a_modulated_wave(depth, fitted):
    """At a depth of 2.405 the spectrum has nothing at the carrier's frequency."""
    x = np.linspace(0, 10, 400)
    model = fitted("y = a*sin(wc*x+b*sin(wm*x))", x, 2 * np.sin(17 * x + depth * np.sin(1.9 * x)))
    assert model.params_ == pytest.approx({"a": 2, "wc": 17, "b": depth, "wm": 1.9})


@pytest.mark.parametrize("rows", [5000, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("right", "edges"),
    [
        ("where(x<x0,a,b)", lambda p: [p["x0"]]),
        ("where(abs(x-m)<w,a,b)", lambda p: [p["m"] - p["w"], p["m"] + p["w"]]),
        ("b + a*(x>t0)*(x<t0+d)", lambda p: [p["t0"], p["t0"] + p["d"]]),
    ],
)
def test_each_edge_lies_between_the_right_rows(right, edges, rows, fitted, rng):
    x, true = rng.permutation(rows) + 0.0, np.array([rows // 3 + 0.5, rows // 2 + 7.5])
    inside = x < true[0] if "x0" in right else (true[0] < x) & (x < true[1])
    found = edges(fitted(f"y = {right}", x, 1 + 2 * inside + 0.2 * rng.normal(size=rows)).params_)
    assert found == pytest.approx(true[: len(found)], abs=0.5)


def test_a_shift_is_the_one_nearest_the_first_row(cases, single):
    table = pd.read_csv(cases / "shifted-ring.csv")
    found = single("y = A*exp(-(t-t0)/tau)*sin(w*(t-t0))+c", table).params_
    assert (found["t0"], found["A"]) == pytest.approx((0.60, 5.0), abs=0.02)


def test_a_phase_stays_within_half_a_turn_when_the_wave_is_slow(fitted, rng):
    x = np.linspace(0, 10, 30)
    for _ in range(4):
        model = fitted("y = a*sin(w*x+p)", x, 3 + 0.2 * x + 0.05 * rng.normal(size=30))
        assert abs(model.params_["p"]) <= np.pi


@pytest.mark.parametrize(
    "peak",
    [
        "A/(s*sqrt(2*pi))*exp(-(x-m)^2/(2*s^2))",
        "2*A/pi*s/(4*(x-m)^2+s^2)",
        "A*s/((x-m)*(x-m)+s*s)",
        "exp(-((x-m)/s)^2)/s*A",
    ],
)
def test_an_area_and_a_width_are_not_both_negative(peak, fitted, rng):
    x = np.linspace(0, 10, 60)
    for seed in range(4):
        y = 1 / (1 + (x - 4) ** 2) + 0.03 * rng.normal(size=60)
        found = fitted(f"y = c + {peak}", x, y, random_state=seed).params_
        assert min(found["A"], found["s"]) > 0
