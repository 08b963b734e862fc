"""OpenCL's own numbers, from its headers. The host of an agent need not have pyopencl to tell them."""

PLATFORM_VERSION = 0x0901
PLATFORM_NAME = 0x0902
DEVICE_MAX_WORK_ITEM_SIZES = 0x1005
PROGRAM_KERNEL_NAMES = 0x1168
KERNEL_NUM_ARGS = 0x1191
KERNEL_ARG_ADDRESS_QUALIFIER = 0x1196
KERNEL_ARG_ACCESS_QUALIFIER = 0x1197
KERNEL_ARG_TYPE_NAME = 0x1198
KERNEL_ARG_TYPE_QUALIFIER = 0x1199
KERNEL_ARG_NAME = 0x119A
KERNEL_WORK_GROUP_SIZE = 0x11B0
KERNEL_COMPILE_WORK_GROUP_SIZE = 0x11B1
KERNEL_LOCAL_MEM_SIZE = 0x11B2

# The queries of a device, by the names of pyopencl's attributes. Not every driver answers the optional ones.
DEVICE_TEXTS = {
    "name": 0x102B,
    "driver_version": 0x102D,
    "version": 0x102F,
    "opencl_c_version": 0x103D,
    "extensions": 0x1030,
}
OPTIONAL_DEVICE_TEXTS = {"board_name_amd": 0x4038}
DEVICE_NUMBERS = {
    "type": 0x1000,
    "vendor_id": 0x1001,
    "max_compute_units": 0x1002,
    "max_work_group_size": 0x1004,
    "max_mem_alloc_size": 0x1010,
    "image2d_max_width": 0x1011,
    "image2d_max_height": 0x1012,
    "image3d_max_width": 0x1013,
    "image3d_max_height": 0x1014,
    "image3d_max_depth": 0x1015,
    "image_support": 0x1016,
    "mem_base_addr_align": 0x1019,
    "global_mem_cache_size": 0x101E,
    "global_mem_size": 0x101F,
    "local_mem_type": 0x1022,
    "local_mem_size": 0x1023,
    "native_vector_width_int": 0x1038,
    "native_vector_width_float": 0x103A,
}
OPTIONAL_DEVICE_NUMBERS = {
    "host_unified_memory": 0x1035,
    "image_max_buffer_size": 0x1040,
    "image_max_array_size": 0x1041,
    "non_uniform_work_group_support": 0x1065,
    "compute_capability_major_nv": 0x4000,
    "pci_bus_id_nv": 0x4008,
    "pci_slot_id_nv": 0x4009,
    "pci_domain_id_nv": 0x400A,
}

# The errors that a trial is likely to meet.
ERROR_NAMES = {
    -4: "MEM_OBJECT_ALLOCATION_FAILURE",
    -5: "OUT_OF_RESOURCES",
    -6: "OUT_OF_HOST_MEMORY",
    -10: "IMAGE_FORMAT_NOT_SUPPORTED",
    -13: "MISALIGNED_SUB_BUFFER_OFFSET",
    -14: "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
    -30: "INVALID_VALUE",
    -38: "INVALID_MEM_OBJECT",
    -40: "INVALID_IMAGE_SIZE",
    -46: "INVALID_KERNEL_NAME",
    -49: "INVALID_ARG_INDEX",
    -50: "INVALID_ARG_VALUE",
    -51: "INVALID_ARG_SIZE",
    -52: "INVALID_KERNEL_ARGS",
    -54: "INVALID_WORK_GROUP_SIZE",
    -55: "INVALID_WORK_ITEM_SIZE",
    -61: "INVALID_BUFFER_SIZE",
    -63: "INVALID_GLOBAL_WORK_SIZE",
}
