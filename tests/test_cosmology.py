import dataclasses

import numpy as np
import pytest
from scipy.integrate import quad

import urfeld
from urfeld import Cosmology, InputError
from urfeld.cosmology import linear
from urfeld.store.cache import cached_arrays


def test_both_spellings_give_one_cosmology():
    physical = Cosmology(h=0.7, omega_c=0.12, omega_b=0.0245, n_s=0.96, sigma8=0.8, m_nu=0.1)
    fractions = Cosmology(h=0.7, Omega_m=physical.Omega_m, Omega_b=0.05, n_s=0.96, sigma8=0.8, m_nu=0.1)
    assert dataclasses.asdict(fractions) == pytest.approx(dataclasses.asdict(physical))
    assert physical.Omega_m == pytest.approx((0.12 + 0.0245 + 0.1 / 93.14) / 0.49)


def test_a_preset_takes_changes_in_the_other_spelling():
    changed = Cosmology.preset("quijote", A_s=2e-9, omega_c=0.1)
    assert (changed.A_s, changed.sigma8, changed.omega_c, changed.h) == (2e-9, None, 0.1, 0.6711)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A_s": 2e-9, "sigma8": 0.8}, "both A_s and sigma8"),
        ({"h": 70.0}, "h = H0 / 100"),
        ({"Omega_m": 0.01}, "omega_c"),
        ({"n_s": float("nan")}, "n_s = nan"),
        ({"w0": -0.5, "wa": 1.0}, "w0 \\+ wa"),
    ],
)
def test_impossible_cosmologies_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        Cosmology.preset("quijote", **changes)


def test_growth_matches_the_integral_for_a_cosmological_constant(cosmology):
    def growth(a):
        return np.sqrt(0.3 / a**3 + 0.7) * quad(lambda b: (0.3 / b + 0.7 * b**2) ** -1.5, 0, a, epsabs=0)[0]

    z = np.array([0.0, 0.6, 1.0, 49.0])
    a = 1 / (1 + z)
    np.testing.assert_allclose(urfeld.growth_factor(cosmology, z), [growth(b) / growth(1) for b in a], rtol=1e-7)
    rates = [np.log(growth(b * 1.001) / growth(b / 1.001)) / np.log(1.001**2) for b in a]
    np.testing.assert_allclose(urfeld.growth_rate(cosmology, z), rates, rtol=1e-5)


def test_growth_with_neutrinos_and_evolving_dark_energy_matches_camb():
    cosmology = Cosmology.preset("abacus_c000", w0=-0.8, wa=-0.6, m_nu=0.15)
    ratio = urfeld.linear_power(cosmology, 1.0)(2.0) / urfeld.linear_power(cosmology)(2.0)
    assert urfeld.growth_factor(cosmology, 1.0) == pytest.approx(np.sqrt(ratio), rel=5e-4)


def test_distances_take_what_the_growth_takes(cosmology):
    redshifts = [0.0, 0.5, 3.0]
    exact = [quad(lambda x: 2997.92458 / np.sqrt(0.3 * (1 + x) ** 3 + 0.7), 0, z)[0] for z in redshifts]
    assert urfeld.comoving_distance(cosmology, redshifts) == pytest.approx(exact)
    for bad in (-2.0, np.nan):
        with pytest.raises(InputError, match="redshift"):
            urfeld.comoving_distance(cosmology, bad)


def test_presets_have_their_published_sigma8():
    assert urfeld.linear_power(Cosmology.preset("pezzotta2024")).sigma8 == pytest.approx(0.83, rel=3e-4)
    abacus = urfeld.linear_power(Cosmology.preset("abacus_c000"))  # published from CLASS
    assert abacus.sigma8 == pytest.approx(0.807952, rel=1e-3)
    assert abacus.sigma(8.0) == pytest.approx(0.811355, rel=1e-3)


def test_spectrum_matches_a_high_precision_table(shared):
    k, _, expected = np.loadtxt(shared / "reference/linear_camb.txt").T
    inside = (k > 1e-3) & (k < 5)
    ours = urfeld.linear_power(Cosmology.preset("pezzotta2024"), 0.9)
    np.testing.assert_allclose(ours(k[inside]), expected[inside], rtol=1e-3)
    assert ours.sigma8 == pytest.approx(0.525510, rel=3e-4)


def test_another_amplitude_needs_no_new_camb_run(cosmology, power, monkeypatch):
    monkeypatch.delattr(linear, "_run_camb")
    doubled = urfeld.linear_power(dataclasses.replace(cosmology, sigma8=1.7))
    assert doubled(0.1) == pytest.approx(4 * power(0.1))
    assert doubled.sigma(8.0) == pytest.approx(1.7, rel=3e-4)


def test_a_table_is_extended_as_a_power_law():
    k = np.geomspace(0.01, 1, 20)
    table = urfeld.LinearPower(k, 5 / k**2)
    np.testing.assert_allclose(table([0, 1e-4, 0.123, 50]), [0, 5e8, 5 / 0.123**2, 5 / 2500])
    assert table.sigma(8.0) ** 2 == pytest.approx(5 / (2 * np.pi**2 * 8) * 3 * np.pi / 5, rel=1e-3)
    with pytest.raises(InputError, match="row 2"):
        urfeld.LinearPower(k[::-1], k)


@pytest.mark.parametrize("keep", [0, 10, 200])
def test_a_damaged_cache_entry_is_rebuilt(keep, tmp_path, monkeypatch):
    monkeypatch.setenv("URFELD_CACHE", str(tmp_path))
    cached_arrays("test-1", {}, lambda: {"a": np.zeros(50)})
    assert not cached_arrays("test-1", {}, lambda: {"a": np.ones(50)})["a"].any()
    (entry,) = tmp_path.glob("test-1/*")
    entry.write_bytes(entry.read_bytes()[:keep])
    assert cached_arrays("test-1", {}, lambda: {"a": np.ones(50)})["a"].all()


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("URFELD_CACHE", str(tmp_path / "file"))
    assert cached_arrays("test-1", {}, lambda: {"a": np.ones(2)})["a"].sum() == 2
