"""Turning Oclgrind's binaries into text and back, with the LLVM that Oclgrind itself has loaded."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any

from tuner.runtime.protocol.failures import TrialFailure


class Bitcode:
    """LLVM's C interface, through a library that links it. Nothing is freed, since a simulator's worker is brief."""

    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)

    def to_text(self, binary: bytes) -> str:
        module = c_void_p()
        if self._call("LLVMParseBitcodeInContext2", ctypes.c_int, self._context(), self._buffer(binary), byref(module)):
            raise _failure("LLVM cannot read Oclgrind's binary")
        return str(self._call("LLVMPrintModuleToString", c_char_p, module).decode(errors="replace"))

    def from_text(self, text: str) -> bytes:
        module = c_void_p()
        message = c_char_p()
        buffer = self._buffer(text.encode())
        if self._call("LLVMParseIRInContext", ctypes.c_int, self._context(), buffer, byref(module), byref(message)):
            raise _failure(f"LLVM refuses the rewritten kernel: {(message.value or b'').decode(errors='replace')}")

        written = c_void_p(self._call("LLVMWriteBitcodeToMemoryBuffer", c_void_p, module))
        start = self._call("LLVMGetBufferStart", c_void_p, written)
        return ctypes.string_at(start, self._call("LLVMGetBufferSize", c_size_t, written))

    def _context(self) -> c_void_p:
        return c_void_p(self._call("LLVMContextCreate", c_void_p))

    def _buffer(self, content: bytes) -> c_void_p:
        arguments = content, c_size_t(len(content)), b"kernel"
        return c_void_p(self._call("LLVMCreateMemoryBufferWithMemoryRangeCopy", c_void_p, *arguments))

    def _call(self, name: str, result_type: Any, *arguments: object) -> Any:
        if (function := getattr(self._library, name, None)) is None:
            raise _failure("this build of Oclgrind does not export LLVM's functions")
        function.restype = result_type
        return function(*arguments)


def _failure(message: str) -> TrialFailure:
    """Return a failure whose evidence "bitcode" tells the simulator to fall back on the source."""
    return TrialFailure("launch_failed", {"message": message.splitlines()[0], "log": message, "bitcode": True})
