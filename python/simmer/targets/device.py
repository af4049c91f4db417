"""Runs a firmware directory on an emulated core, and measures its flash, RAM and cycles."""

import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np

from simmer.budget import Cost
from simmer.cores import Core
from simmer.targets import elf_file, emulator, meter, toolchain
from simmer.targets.firmware import Firmware
from simmer.targets.tools import create_temporary_directory


class Command(IntEnum):
    """The commands of runtime_c/boards/harness.c."""

    LOAD_INPUT = 0
    RUN = 1
    MEASURE_STACK = 2
    STEP = 3
    SEND_OUTPUT = 4
    SEND_ARENA = 5
    SEND_DETECTIONS = 6

    def encode(self, index: int = 0, size_bytes: int = 0) -> bytes:
        return struct.pack("<3I", self, index, size_bytes)


class EmulatedFirmware(Firmware):
    """Firmware under QEMU. If `core` is the host, it runs as a native process and its cycles are 0.

    `flags`, `compiler` and `cache_directory` are as in `toolchain.build`. `timeout_seconds` is per input.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        core: Core,
        flags: Sequence[str] = (),
        compiler: str | None = None,
        timeout_seconds: float = emulator.TIMEOUT_SECONDS,
        cache_directory: Path | None = None,
    ) -> None:
        super().__init__(folder, name)
        self.core, self._flags, self._timeout_seconds = core, flags, timeout_seconds
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="simmer-")
        self._build_directory = directory = Path(self._temporary_directory.name)
        # Token pasting keeps `name` from being expanded where it is also a macro, such as linux.
        harness_flags = [
            *flags,
            f'-DHARNESS_HEADER="{name}.h"',
            f"-DHARNESS_FUNCTION(suffix)={name}##suffix",
            f"-DHARNESS_MACRO(suffix)={name.upper()}##suffix",
            f"-DHARNESS_DETECTIONS={self.max_detections}",
            "-O2",
        ]
        self._objects = toolchain.compile_objects(
            core, self.sources, [self.directory], directory, flags, compiler, cache_directory
        )
        harness_path = toolchain.SUPPORT_DIRECTORY / "harness.c"
        objects = self._objects + toolchain.compile_objects(
            core, [harness_path], [self.directory], directory, harness_flags, compiler
        )
        self.elf = toolchain.link_program(core, objects, directory / "firmware.elf", flags, compiler)

    def cost(self, sample: np.ndarray | None = None) -> Cost:
        """Return the linked sizes and the modeled cycles for `sample`, including a detector's decoding."""
        cycles = self.measure(sample).cycles if self.core.timing_model else 0
        return Cost(self.sizes.flash_bytes, self.ram_bytes, cycles)

    @property
    def ram_bytes(self) -> int:
        return self.layout.arena_bytes + self.stack_bytes + self.sizes.static_bytes

    @cached_property
    def sizes(self) -> elf_file.SectionSizes:
        """The sizes of `sources` and of the library routines that they call, without the harness."""
        elf = toolchain.link_for_size(
            self.core, self._objects, self._build_directory / "size.elf", self._flags
        )
        return elf_file.read_section_sizes(elf)

    @cached_property
    def stack_bytes(self) -> int:
        (reply,) = self._execute_commands([self._encode_sample(), Command.MEASURE_STACK.encode()])
        return int.from_bytes(reply, "little")

    def measure(self, sample: np.ndarray | None = None) -> meter.Measurement:
        """Profile one inference on `sample`, by default seeded noise."""
        function = f"{self.name}_detect" if self.max_detections else f"{self.name}_run"
        with self.prepare_command_directory([self._encode_sample(sample), Command.RUN.encode()]) as directory:
            return meter.measure(self.core, self.elf, function, directory, self._timeout_seconds)

    def measure_steps(self, sample: np.ndarray | None = None) -> list[meter.Measurement]:
        """Profile each call of `NAME_step` in one inference on `sample`, by default seeded noise."""
        steps = map(Command.STEP.encode, range(len(self.layout.steps)))
        with self.prepare_command_directory([self._encode_sample(sample), *steps]) as directory:
            function = f"{self.name}_step"
            return meter.measure_calls(self.core, self.elf, function, directory, self._timeout_seconds)

    @contextmanager
    def prepare_command_directory(self, commands: Iterable[bytes] | None = None) -> Iterator[Path]:
        """Yield a working directory in which `elf` executes `commands`, by default one run on noise."""
        commands = commands or [self._encode_sample(), Command.RUN.encode()]
        with create_temporary_directory(self._build_directory) as directory:
            (directory / "commands").write_bytes(b"".join(commands))
            yield directory

    def _run_inputs(self, inputs: np.ndarray) -> list[tuple[bytes, ...]]:
        outputs = self.layout.outputs
        commands = [Command.SEND_OUTPUT.encode(index, tensor.size) for index, tensor in enumerate(outputs)]
        return list(batched(self._run_and_read(inputs, b"".join(commands)), len(outputs), strict=True))

    def _detect_inputs(self, inputs: np.ndarray) -> list[bytes]:
        return self._run_and_read(inputs, Command.SEND_DETECTIONS.encode())

    def _trace_slices(self, input_bytes: np.ndarray) -> list[bytes]:
        commands = [_encode_input(input_bytes)]
        for index, tensor_slices in enumerate(self.layout.steps):
            commands.append(Command.STEP.encode(index))
            commands += [Command.SEND_ARENA.encode(offset, size) for _, offset, size in tensor_slices]
        return self._execute_commands(commands)

    def _run_and_read(self, inputs: np.ndarray, read_commands: bytes) -> list[bytes]:
        commands = [_encode_input(row) + Command.RUN.encode() + read_commands for row in inputs]
        return self._execute_commands(commands, len(inputs))

    def _execute_commands(self, commands: list[bytes], run_count: int = 1) -> list[bytes]:
        """Run the harness on `commands`, which hold `run_count` inferences, and return its replies."""
        replies = []
        with self.prepare_command_directory(commands) as directory:
            emulator.run(self.core, self.elf, directory, run_count * self._timeout_seconds)
            with (directory / "replies").open("rb") as file:
                while length_prefix := file.read(4):
                    replies.append(file.read(int.from_bytes(length_prefix, "little")))
        return replies

    def _encode_sample(self, sample: np.ndarray | None = None) -> bytes:
        """Return the command that loads `sample`, by default seeded noise."""
        if sample is None:
            return _encode_input(np.random.default_rng(0).integers(0, 256, self.layout.input.size, np.uint8))
        return _encode_input(self._serialize_batch(sample[None])[0])


def _encode_input(input_bytes: np.ndarray) -> bytes:
    return Command.LOAD_INPUT.encode(size_bytes=input_bytes.size) + input_bytes.tobytes()
