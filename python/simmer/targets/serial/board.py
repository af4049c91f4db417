"""Runs a firmware directory on a real board, through the agent on its serial port."""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from simmer.budget import Cost
from simmer.errors import InputError
from simmer.log import track_progress
from simmer.targets.firmware import DETECTION_FIELD_COUNT, Firmware
from simmer.targets.serial.link import (
    MAX_READ_BYTES,
    MAX_WRITE_BYTES,
    PROTOCOL_VERSION,
    BoardError,
    Command,
    Link,
)

_HELLO_REPLY, _CALL_REPLY = struct.Struct("<III"), struct.Struct("<iII")
_ERROR_ALIGNMENT = -2

_MIN_CLOCK_HZ, _TYPICAL_CLOCK_HZ = 1e6, 64e6
_CHECKSUM_CYCLES_PER_BYTE = 100
_DEFAULT_DURATION_SECONDS = 15


class BoardFirmware(Firmware):
    """Firmware on the board behind `link`. Raises BoardError unless that is the firmware in `directory`.

    `cost` determines the timeouts. `get_reference` returns the same firmware on another backend, so that a
    traced tensor slice is transferred only if its checksum differs from the reference's.
    """

    def __init__(
        self, directory: Path, name: str, link: Link, cost: Cost, get_reference: Callable[[], Firmware]
    ) -> None:
        super().__init__(directory, name)
        self._link, self._cost, self._get_reference = link, cost, get_reference
        checksum_cycles = _CHECKSUM_CYCLES_PER_BYTE * (cost.flash_bytes + self.layout.arena_bytes)
        self._timeout_seconds = (cost.cycles + checksum_cycles) / _MIN_CLOCK_HZ
        self.cycles: list[int] = []
        """The cycles of each run so far, from the board's counter, or 0 if it has none."""
        self._perform_handshake()

    @property
    def default_sample_count(self) -> int:
        """The number of inputs that a typical board receives and runs in `_DEFAULT_DURATION_SECONDS`."""
        transfer_bytes = self.layout.input.size + sum(tensor.size for tensor in self.layout.outputs)
        seconds = self._link.get_transfer_seconds(transfer_bytes) + self._cost.cycles / _TYPICAL_CLOCK_HZ
        return max(1, int(_DEFAULT_DURATION_SECONDS / seconds / (2 if self.max_detections else 1)))

    def run_self_test(self) -> int:
        """Return the status of `NAME_self_test` on the board."""
        return self._call_model(Command.SELF_TEST)[0]

    def _perform_handshake(self) -> None:
        header = self.directory / f"{self.name}_agent.h"
        expected = header.is_file() and re.search(rb"_FINGERPRINT 0x([0-9A-F]{8})", header.read_bytes())
        if not expected:
            raise InputError(f"{header} is missing or corrupt; generate the directory again")
        reply = self._link.send_request(Command.HELLO)
        version, fingerprint, arena_bytes = _HELLO_REPLY.unpack_from(reply.ljust(_HELLO_REPLY.size, b"\0"))
        name = reply[_HELLO_REPLY.size :].decode("ascii", "replace")
        board, hint = f"the board on {self._link.port}", f"build the agent from {self.directory} and flash it"
        if version != PROTOCOL_VERSION:
            raise BoardError(f"{board} runs the agent of another version of Simmer; compile again, {hint}")
        if name != self.name:
            raise BoardError(f"{board} runs the wrong model, {name!r} and not {self.name!r}; {hint}")
        if fingerprint != int(expected[1], 16):
            cause = f"its {name!r} has other weights, or another target or budget"
            raise BoardError(f"{board} runs the wrong model: {cause}; {hint}")
        if arena_bytes < self.layout.arena_bytes:
            raise BoardError(
                f"{board} has an arena of {arena_bytes} bytes, and needs {self.layout.arena_bytes}; "
                f"size it with {name.upper()}_ARENA_BYTES"
            )

    def _map_parallel[T](self, function: Callable[[np.ndarray], Sequence[T]], inputs: np.ndarray) -> list[T]:
        return list(function(inputs))  # A board serves one request at a time.

    def _run_inputs(self, inputs: np.ndarray) -> list[list[bytes]]:
        return [
            [self._read_bytes(Command.READ, tensor.offset, tensor.size) for tensor in self.layout.outputs]
            for _ in self._run_each_input(inputs)
        ]

    def _detect_inputs(self, inputs: np.ndarray) -> list[bytes]:
        counts = self._run_each_input(inputs)
        return [self._read_bytes(Command.BOXES, 0, count * DETECTION_FIELD_COUNT * 2) for count in counts]

    def _trace_slices(self, input_bytes: np.ndarray) -> Iterator[bytes]:
        sample = input_bytes.view(self.layout.input.dtype).reshape(self.layout.input.shape)
        tensors = {name: io.BytesIO(data) for name, data in self._get_reference().trace(sample).items()}
        self._write_input(input_bytes)
        for index, slices in enumerate(track_progress(self.layout.steps, "Tracing layers on the board")):
            self._require_success(Command.STEP, index)
            for name, offset, size in slices:
                expected = tensors[name].read(size)
                checksum = self._link.send_request(Command.CHECKSUM, offset, size, b"", self._timeout_seconds)
                is_equal = int.from_bytes(checksum, "little") == zlib.crc32(expected)
                yield expected if is_equal else self._read_bytes(Command.READ, offset, size)

    def _run_each_input(self, inputs: np.ndarray) -> Iterator[int]:
        """Run each row of `inputs`, and yield its detection count while its outputs are in the arena."""
        for row in track_progress(inputs, "Running inputs on the board"):
            self._write_input(row)
            cycles, detection_count = self._require_success(Command.RUN)
            self.cycles.append(cycles)
            yield detection_count

    def _write_input(self, input_bytes: np.ndarray) -> None:
        for start in range(0, input_bytes.size, MAX_WRITE_BYTES):
            data = input_bytes[start : start + MAX_WRITE_BYTES].tobytes()
            self._link.send_request(Command.WRITE, self.layout.input.offset + start, len(data), data)

    def _read_bytes(self, command: Command, offset: int, size: int) -> bytes:
        return b"".join(
            self._request_bytes(command, offset + start, min(MAX_READ_BYTES, size - start))
            for start in range(0, size, MAX_READ_BYTES)
        )

    def _require_success(self, command: Command, index: int = 0) -> tuple[int, int]:
        status, cycles, detection_count = self._call_model(command, index)
        if status:
            hint = "align its arena to 16 bytes" if status == _ERROR_ALIGNMENT else "see simmer_status.h"
            raise BoardError(f"the model on {self._link.port} returned status {status}; {hint}")
        return cycles, detection_count

    def _call_model(self, command: Command, index: int = 0) -> tuple[int, int, int]:
        """Return the status, the cycles and the detection count of `command`."""
        return _CALL_REPLY.unpack(
            self._request_bytes(command, index, _CALL_REPLY.size, self._timeout_seconds)
        )

    def _request_bytes(self, command: Command, index: int, size: int, timeout_seconds: float = 0) -> bytes:
        reply = self._link.send_request(command, index, size, timeout_seconds=timeout_seconds)
        if len(reply) != size:
            raise BoardError(
                f"the board on {self._link.port} replied to {command.name} with {len(reply)} bytes, "
                f"expected {size}; rebuild and flash its agent"
            )
        return reply
