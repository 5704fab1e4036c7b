"""Builds the extensions. csrc/kernels.c is compiled once for each target and float width."""

import os
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from itertools import product

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Off x86-64 the wider targets compile to nothing.
VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64}
# Given here because setting CFLAGS drops Python's own optimisation flags.
FLAGS = ["-O3", "-fno-trapping-math", "-fno-math-errno", "-ffp-contract=fast"]
# Before version 19, clang-cl declares a target's intrinsics only if the whole file is built for it.
CLANG_CL_ARCH = {"avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]}


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        flags = [*FLAGS, "-fvisibility=hidden", "-g0"]
        target_flags = {}
        if self.compiler.compiler_type == "msvc":
            # The kernels use vector types, which MSVC lacks.
            self.compiler.initialize()
            self.compiler.cc = "clang-cl"
            flags = [f"/clang:{flag}" for flag in FLAGS]
            target_flags = CLANG_CL_ARCH if self.plat_name == "win-amd64" else {}

        def compile_kernels(variant: tuple[str, int]) -> str:
            target, bits = variant
            macros = {"TARGET": target, "VECTOR_BYTES": VECTOR_BYTES[target], "REAL_BITS": bits}
            return self.compiler.compile(
                ["csrc/kernels.c"],
                output_dir=os.path.join(self.build_temp, f"{target}_{bits}"),
                macros=[(name, str(value)) for name, value in macros.items()],
                extra_postargs=flags + target_flags.get(target, []),
            )[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            kernels = list(pool.map(compile_kernels, product(VECTOR_BYTES, (32, 64))))
        for extension in self.extensions:
            extension.extra_compile_args = flags
            if extension.name == "libmr._core":
                extension.extra_objects = kernels
        super().build_extensions()


def extension(name: str, *c_sources: str) -> Extension:
    return Extension(
        f"libmr.{name}",
        [f"libmr/{name}.pyx", *c_sources],
        include_dirs=["csrc", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        depends=glob("csrc/*"),
    )


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=cythonize(
        [extension("_core", "csrc/dispatch.c"), extension("mr")],
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
)
