import fuzz
import pytest


@pytest.mark.parametrize("subject", [fuzz.kernels, fuzz.loader])
@pytest.mark.parametrize("first", range(0, 400, 50))
def test_first_seeds(subject, first):
    for seed in range(first, first + 50):
        fuzz.attempt(subject, seed)


def test_most_detector_cases_reach_their_assertions():
    assert sum(fuzz.attempt(fuzz.detectors, seed) for seed in range(100)) >= 80


@pytest.mark.parametrize("seed", [2678, 200323, 201014, 202565])
def test_seeds_that_found_faults(seed):
    fuzz.attempt(fuzz.kernels, seed)
