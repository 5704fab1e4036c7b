import random
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import libmr

pytestmark = pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python always has a GIL"
)


def test_importing_leaves_the_gil_off():
    program = "import libmr, sys; assert not sys._is_gil_enabled()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_list_that_another_thread_changes_does_not_crash():
    values, draw = [], random.Random(0).random

    def refill():
        for _ in range(3000):
            values.clear()
            values.extend([draw() for _ in range(3000)])

    with ThreadPoolExecutor(1) as pool:
        refilling = pool.submit(refill)
        while not refilling.done():
            with suppress(IndexError, ValueError, RuntimeError):
                libmr._core.array_of_floats(values)
    assert libmr.fit_high(values).sample_size == 3000
