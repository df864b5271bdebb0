"""What this CPU and this build of torch can do."""

import torch

USUAL_ROWS = 64
"""The number of tokens that oneDNN lays a weight out for."""


def cpu_has_bfloat16() -> bool:
    """False too where torch no longer tells, since float32 works everywhere."""
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(is_supported and is_supported())


def onednn_has_bfloat16() -> bool:
    """oneDNN can be left out of a build, or held to older instructions."""
    if not (cpu_has_bfloat16() and torch.backends.mkldnn.is_available()):
        return False
    is_supported = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", None)
    return bool(is_supported and is_supported())


def has_fbgemm() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")
