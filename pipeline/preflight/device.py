"""Checks that the params suit this machine's device, which run before any download."""

import os

from ..common.checks import CheckResult
from ..common.distributed import get_requested_process_count, get_world_size
from ..common.errors import DualcapError
from ..config import PipelineParams

PAPER_MODEL_SIZE = {"width": 512, "feed_forward_width": 2048, "decoder_layers": 3}


def find_gpu_workload(params: PipelineParams) -> str | None:
    """Describe the work in `params` that needs a GPU, or return None if a CPU suffices."""
    if params.download.source == "coco" and params.download.coco.train_images is None:
        return "training on all of COCO"
    is_paper_size = all(
        getattr(params.model, key) >= size for key, size in PAPER_MODEL_SIZE.items()
    )
    if is_paper_size and not params.finetune.directory:
        return f"training a model of the papers' size (model.width: {params.model.width})"
    return None


def check_device(params: PipelineParams) -> CheckResult:
    """Check that the selected device works, and suits the workload and the precision."""
    import torch  # slow to import, and `find_gpu_workload` does not need it

    from ..common.cuda import describe_cuda_failure, run_test_kernels
    from ..common.device import choose_device, require_gpu_per_process
    from ..common.precision import has_bf16

    try:
        device = choose_device()
        process_count = get_requested_process_count()
        if device.type == "cuda" and process_count > 1:
            require_gpu_per_process(process_count)
            if get_world_size() == 1:  # otherwise each process has just tested its own GPU
                for index in range(process_count):
                    run_test_kernels(torch.device("cuda", index))
    except DualcapError as error:
        return CheckResult("device", "fail", str(error))
    if device.type == "cpu" and os.environ.get("DUALCAP_DEVICE") != "cpu":
        workload = find_gpu_workload(params)
        if workload:
            text = (
                f"{workload} needs a GPU, but {describe_cuda_failure()}. To run on the CPU anyway, "
                "set DUALCAP_DEVICE=cpu, or choose `dualcap preset small` or `coco-small`"
            )
            return CheckResult("device", "fail", text)
        if torch.cuda.device_count():  # counted by NVML, which works with any driver
            return CheckResult("device", "note", f"torch will use cpu: {describe_cuda_failure()}")
    precisions = [params.precision, *(stream.precision for stream in params.streams.values())]
    if "bf16" in precisions and not has_bf16(device):
        text = (
            f"{device} has no bf16 instructions, so it will be slow. Set each `precision` to fp32"
        )
        return CheckResult("device", "note", text)
    return CheckResult("device", "ok", f"torch will use {device}")
