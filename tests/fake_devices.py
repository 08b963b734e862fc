"""Stand-ins for pyopencl's devices, which answer as the drivers of hardware that no test machine has."""

from tuner.runtime.backends.description import describe

_ANSWERS = {
    **{"type": 4, "vendor_id": 1, "extensions": "", "opencl_c_version": "OpenCL C 1.2", "image_support": 0},
    **{"version": "OpenCL 3.0", "driver_version": "3.0", "max_compute_units": 2, "host_unified_memory": 0},
    **{"max_work_group_size": 1024, "max_work_item_sizes": (1024, 1024, 64), "native_vector_width_float": 1},
    **{"local_mem_type": 1, "local_mem_size": 64 << 10, "global_mem_size": 8 << 30, "max_mem_alloc_size": 2 << 30},
    **{"image2d_max_width": 0, "image2d_max_height": 0, "mem_base_addr_align": 1024},
    **{"image3d_max_width": 0, "image3d_max_height": 0, "image3d_max_depth": 0},
}


class FakePlatform:
    def __init__(self, name, version="OpenCL 3.0"):
        self.name, self.version, self.devices = name, version, []

    def get_devices(self):
        return self.devices


class FakeDevice:
    def __init__(self, platform, name, **answers):
        self.platform, self.name = FakePlatform(platform) if isinstance(platform, str) else platform, name
        vars(self).update(_ANSWERS | answers)
        self.platform.devices.append(self)

    @property
    def described(self):
        return describe(self, None)


def adreno(number, units=2):
    version = f"OpenCL 3.0 Adreno(TM) {number}"
    return FakeDevice("QUALCOMM Snapdragon(TM)", "QUALCOMM Adreno(TM)", version=version, max_compute_units=units)


def amd(board, units=48):
    answers = {"extensions": "cl_amd_device_attribute_query", "driver_version": "3581.0 (HSA1.1,LC)"}
    platform = "AMD Accelerated Parallel Processing"
    return FakeDevice(platform, "gfx1100", board_name_amd=board, max_compute_units=units, **answers)


def mali(release, units=7):
    return FakeDevice("ARM Platform", "Mali-G710 r0p0", version=f"OpenCL 3.0 v1.{release}", max_compute_units=units)


def apple(date):
    platform = FakePlatform("Apple", f"OpenCL 1.2 ({date})")
    return FakeDevice(platform, "Apple M2", driver_version="1.2 1.0", max_compute_units=10)


def rusticl(name, **answers):
    return FakeDevice("rusticl", name, driver_version="22.3.6", local_mem_type=2, **answers)


def radeon(linux):
    return rusticl(f"AMD Radeon RX 6800 (navi21, LLVM 15.0.6, DRM 3.49, {linux})", max_compute_units=60)
