"""A stand-in for a command queue, to which a library hands the source that it wants built.

An OpenCL handle points to a struct that begins with its driver's table of functions, and a loader only forwards each
call through that table (the extension cl_khr_icd). So a table of our own receives the calls on our own handles:

    library -> loader -> clGetCommandQueueInfo(stand-in)       gives the real device, and the stand-in as the context
                      -> clGetDeviceInfo(real device)          so the source is the one for that device
                      -> clCreateProgramWithSource(stand-in)   the source is kept
                      -> clBuildProgram(stand-in)              the options are kept, and the build is refused

Nothing is compiled, no driver's object is touched, and the loader needs no layers.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

# From cl.h.
_SUCCESS = 0
_INVALID_OPERATION = -59
_QUEUE_CONTEXT = 0x1090
_QUEUE_DEVICE = 0x1091

# Places in cl_icd.h's table, which has fewer than this many.
_TABLE_LENGTH = 256
_GET_COMMAND_QUEUE_INFO = 12
_CREATE_PROGRAM_WITH_SOURCE = 26
_BUILD_PROGRAM = 30
# Retaining and releasing a context, a queue and a program.
_COUNTING_REFERENCES = (6, 7, 10, 11, 28, 29)

_AnyCall = CFUNCTYPE(c_int)
_GetInfo = CFUNCTYPE(c_int, c_void_p, c_uint, c_size_t, POINTER(c_void_p), POINTER(c_size_t))
_CreateProgram = CFUNCTYPE(c_void_p, c_void_p, c_uint, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_int))
_BuildProgram = CFUNCTYPE(c_int, c_void_p, c_uint, c_void_p, c_char_p, c_void_p, c_void_p)


class StandIn:
    """One object that serves as a queue, as its context, and as a program.

    Attributes:
        handle: Its address, to pass as the queue.
        source: The text that it was last asked to build, if any.
        options: The options of that build.
    """

    def __init__(self, device: int) -> None:
        self.source = ""
        self.options = ""
        self._device = device

        # C holds only these functions' addresses, so they live as long as this object.
        self._functions: list[Any] = [_AnyCall(lambda: _INVALID_OPERATION)] * _TABLE_LENGTH
        for place in _COUNTING_REFERENCES:
            self._functions[place] = _AnyCall(lambda: _SUCCESS)
        self._functions[_GET_COMMAND_QUEUE_INFO] = _GetInfo(self._get_queue_info)
        self._functions[_CREATE_PROGRAM_WITH_SOURCE] = _CreateProgram(self._create_program)
        self._functions[_BUILD_PROGRAM] = _BuildProgram(self._build_program)

        self._table = (c_void_p * _TABLE_LENGTH)(*(ctypes.cast(each, c_void_p) for each in self._functions))
        self._object = c_void_p(ctypes.addressof(self._table))
        self.handle = ctypes.addressof(self._object)

    def _get_queue_info(self, queue: int, name: int, room: int, value: Any, size: Any) -> int:
        if name not in (_QUEUE_CONTEXT, _QUEUE_DEVICE):
            return _INVALID_OPERATION
        if size:
            size[0] = ctypes.sizeof(c_void_p)
        if value:
            value[0] = self._device if name == _QUEUE_DEVICE else self.handle
        return _SUCCESS

    def _create_program(self, context: int, count: int, texts: Any, lengths: Any, status: Any) -> int:
        pieces = []
        for index in range(count):
            has_length = lengths and lengths[index]
            pieces.append(ctypes.string_at(texts[index], lengths[index] if has_length else -1))
        self.source = b"".join(pieces).decode(errors="replace")
        if status:
            status[0] = _SUCCESS
        return self.handle

    def _build_program(self, program: int, count: int, devices: int, options: bytes | None, *callback: int) -> int:
        self.options = (options or b"").decode(errors="replace").strip()
        return _INVALID_OPERATION
