import fuzz
import pytest


@pytest.mark.parametrize("subject", [fuzz.kernels, fuzz.loader])
@pytest.mark.parametrize("first", range(0, 400, 50))
def test_first_seeds(subject, first):
    for seed in range(first, first + 50):
        fuzz.attempt(subject, seed)
