"""Sends requests to the agent of simmer_agent.h over a serial port, and retries them until a timeout."""

import secrets
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum

import serial

from simmer.errors import InputError
from simmer.targets.serial.frames import FrameReader, encode_frame

DEFAULT_BAUD_RATE = 115_200
_BITS_PER_BYTE = 10  # with the start and stop bits
PROTOCOL_VERSION = 1
MAX_WRITE_BYTES, MAX_READ_BYTES = 256, 1024
"""The maximum data size of one request, and of one reply."""

BASE_TIMEOUT_SECONDS = 5.0
"""The margin that is added to the timeout of every request. Opening a port resets some boards."""
_INITIAL_BACKOFF_SECONDS = 0.5
_IDLE_SECONDS = 0.03
_POLL_SECONDS = 0.01
_MAX_CORRUPT_ATTEMPT_COUNT = 12
_EXCERPT_BYTES = 40

REQUEST, REPLY = struct.Struct("<BBIII"), struct.Struct("<BBI")


class Command(IntEnum):
    HELLO = 1
    WRITE = 2
    READ = 3
    CHECKSUM = 4
    BOXES = 5
    RUN = 6
    STEP = 7
    SELF_TEST = 8


_ACTIVITIES = {Command.RUN: "a run", Command.STEP: "a step", Command.SELF_TEST: "the self test"}


class ReplyStatus(IntEnum):
    DONE = 0x80
    REJECTED = 0x81
    CORRUPT = 0x82
    STARTED = 0x83


class BoardError(InputError):
    """Communication with the board failed, so its parity is unknown."""


@contextmanager
def open_link(port: str, baud: int = DEFAULT_BAUD_RATE) -> Iterator[Link]:
    try:
        connection = serial.serial_for_url(port, baud, timeout=_POLL_SECONDS, exclusive=True)
    except (OSError, ValueError, OverflowError) as error:
        raise BoardError(
            f"cannot open {port} at {baud} baud ({error}); check the name, your permissions on the port, "
            "and that no terminal program holds it"
        ) from None
    with connection:
        yield Link(connection)


class Link:
    """One session with a board. It starts with `Command.HELLO`."""

    def __init__(self, connection: serial.SerialBase) -> None:
        self._serial, self._reader = connection, FrameReader()
        self._session, self._sequence = 1 + secrets.randbelow(2**32 - 1), 0
        self.port: str = connection.port
        self.baud: int = connection.baudrate
        self.retry_count = 0
        """The number of requests after `Command.HELLO` that were resent because of a corrupt frame."""
        with suppress(NotImplementedError):  # rfc2217:// ports have a socket timeout instead.
            connection.write_timeout = BASE_TIMEOUT_SECONDS + self.get_transfer_seconds(2 * MAX_WRITE_BYTES)

    def get_transfer_seconds(self, size_bytes: int) -> float:
        return size_bytes * _BITS_PER_BYTE / self.baud

    def send_request(
        self, command: Command, index: int = 0, size: int = 0, data: bytes = b"", timeout_seconds: float = 0
    ) -> bytes:
        """Send `command` and return the data of its reply.

        `index` is an offset or a step index, and `size` is in bytes. `timeout_seconds` limits the board's
        processing; the transfer time and `BASE_TIMEOUT_SECONDS` are added to it.
        """
        self._sequence = (self._sequence + 1) % 256
        frame = encode_frame(REQUEST.pack(command, self._sequence, self._session, index, size) + data)
        reply_bytes = size if command in (Command.READ, Command.BOXES) else 0
        transfer_seconds = self.get_transfer_seconds(len(frame) + 2 * (REPLY.size + reply_bytes) + 64)
        timeout_seconds += BASE_TIMEOUT_SECONDS + _MAX_CORRUPT_ATTEMPT_COUNT * transfer_seconds
        try:
            return self._exchange_frames(command, frame, transfer_seconds, timeout_seconds)
        except OSError as error:
            raise BoardError(f"lost {self.port} ({error}); check the cable and the board's power") from None

    def _exchange_frames(
        self, command: Command, frame: bytes, transfer_seconds: float, timeout_seconds: float
    ) -> bytes:
        """Send `frame` until it is answered: again soon after a corrupt frame, with backoff after silence."""
        send_time, backoff_seconds = time.monotonic(), _INITIAL_BACKOFF_SECONDS + transfer_seconds
        deadline = send_time + timeout_seconds
        excerpt, is_corrupt, corrupt_count = b"", False, 0
        while (now := time.monotonic()) < deadline:
            if now >= send_time:
                if is_corrupt and command != Command.HELLO:
                    self.retry_count += 1
                    corrupt_count += 1
                    if corrupt_count == _MAX_CORRUPT_ATTEMPT_COUNT:
                        break
                self._serial.write(frame)
                send_time = now + backoff_seconds
                backoff_seconds *= 1 if is_corrupt else 2
                is_corrupt = False
            received = self._serial.read(self._serial.in_waiting or 1)
            excerpt += received[: _EXCERPT_BYTES - len(excerpt)]
            for content in self._reader.decode_frames(received):
                if content and self._is_reply(command, content):
                    return content[REPLY.size :]
                if not content or content[0] != ReplyStatus.DONE:
                    # A polled UART drops what arrives while it transmits, so wait until the line is idle.
                    send_time, is_corrupt = min(send_time, now + transfer_seconds + _IDLE_SECONDS), True
        raise BoardError(self._describe_failure(command, frame, excerpt, corrupt_count > 0, timeout_seconds))

    def _is_reply(self, command: Command, content: bytes) -> bool:
        """Return whether `content` is the successful reply to the current request, not to an earlier one."""
        if len(content) < REPLY.size:
            return False
        status, *request_id = REPLY.unpack_from(content)
        if status == ReplyStatus.STARTED and command != Command.HELLO:
            raise BoardError(
                f"the board on {self.port} was reset during {_ACTIVITIES.get(command, 'a transfer')}; "
                "look for a watchdog, a fault such as a stack overflow, or a weak power supply"
            )
        if request_id != [self._sequence, self._session]:
            return False
        if status == ReplyStatus.REJECTED:
            raise BoardError(f"the board on {self.port} rejected {command.name}; rebuild and flash its agent")
        return status == ReplyStatus.DONE

    def _describe_failure(
        self, command: Command, frame: bytes, excerpt: bytes, was_corrupt: bool, seconds: float
    ) -> str:
        if excerpt.startswith(frame):
            return f"{self.port} echoes what it is sent; it is a console or a loopback, not a board's agent"
        if command == Command.HELLO and not excerpt:
            return (
                f"no answer from {self.port} in {seconds:.0f} s; check that the board runs the agent "
                f"at {self.baud} baud, and the wiring of TX, RX and ground"
            )
        if command == Command.HELLO:
            return (
                f"{self.port} sends noise or another program's output, starting {excerpt!r}; "
                f"check that the board runs the agent, and that --baud {self.baud} is its speed"
            )
        if was_corrupt:
            return (
                f"the line to {self.port} is too noisy: the same frame was corrupted on every attempt; use a "
                "shorter cable or a lower --baud, and let nothing else on the board write to that UART"
            )
        return (
            f"the board on {self.port} fell silent for {seconds:.0f} s during "
            f"{_ACTIVITIES.get(command, 'a transfer')}; it may have faulted, so check its stack size, "
            "and that it was compiled for the right core"
        )
