"""scikit-build-core, with JAXSOLVE_CUDA set from the machine unless the caller set it.

pyproject.toml turns that variable into build requirements. See docs/install.md.
"""

import os
import sys

from cuda_choice import choose_cuda, system_toolkit
from scikit_build_core.build import *  # noqa: F403

os.environ["JAXSOLVE_CUDA"] = choose_cuda()
if os.environ["JAXSOLVE_CUDA"] == "12":
    if not system_toolkit():
        sys.exit("CUDA 12's wheels hold no nvcc: set JAXSOLVE_CUDA_TOOLKIT to a toolkit's folder")
    os.environ["JAXSOLVE_CUDA_TOOLKIT"] = system_toolkit()
os.environ["JAXSOLVE_CUDA_FROM_WHEELS"] = str(not os.environ.get("JAXSOLVE_CUDA_TOOLKIT"))
