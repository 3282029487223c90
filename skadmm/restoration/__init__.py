"""Total-variation restoration of images and signals, MRI reconstruction and trend filtering."""

from skadmm._pickling import set_public_module
from skadmm.problems.signal.result import Restoration
from skadmm.restoration.denoiser import ADMMTVDenoiser
from skadmm.restoration.images import deblur_tv, denoise_tv, inpaint_tv
from skadmm.restoration.mri import reconstruct_mri
from skadmm.restoration.operators import reconstruct_tv
from skadmm.restoration.trends import trend_filter

__all__ = [
    "ADMMTVDenoiser",
    "Restoration",
    "deblur_tv",
    "denoise_tv",
    "inpaint_tv",
    "reconstruct_mri",
    "reconstruct_tv",
    "trend_filter",
]

set_public_module(ADMMTVDenoiser, __name__)
set_public_module(Restoration, __name__)
