"""On PYTHONPATH, this gives every process's pyopencl the quirk that QUIRK names. The launches are still real."""

import os
import sys
import time

if "tuner" in " ".join(sys.orig_argv):
    from tuner.runtime.machine.drivers import register_embedded_driver

    register_embedded_driver()
    import math

    import pyopencl as cl

    quirk, enqueue, ask = os.environ["QUIRK"], cl.enqueue_nd_range_kernel, cl.Kernel.get_work_group_info

    def launch(queue, kernel, global_size, local_size, *rest, **options):
        if quirk == "queue":
            time.sleep(0.012)
        elif math.prod(local_size or ()) > 64:
            return enqueue(queue, kernel, [1 << 20], [1 << 20])  # The driver's own INVALID_WORK_GROUP_SIZE.
        return enqueue(queue, kernel, global_size, local_size, *rest, **options)

    def limited(kernel, what, device):
        return 64 if what == cl.kernel_work_group_info.WORK_GROUP_SIZE else ask(kernel, what, device)

    if quirk.startswith("Adreno"):
        cl.Device.name = property(lambda _: "QUALCOMM Adreno(TM)")
        cl.Device.version = property(lambda _: f"OpenCL 3.0 {quirk}")
    else:
        cl.enqueue_nd_range_kernel = launch
    if quirk == "kernel limit":
        cl.Kernel.get_work_group_info = limited
