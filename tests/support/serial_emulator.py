"""A fake serial port, connected to a process that emulates a board.

Its virtual clock advances only while the host reads an idle line. Tests are therefore deterministic under
load, and a timeout takes no real time.
"""

import subprocess
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace

import pytest

from simmer.targets.serial import link


@contextmanager
def emulate_serial_port(*command):
    """Make every port that is opened a `FakeSerial` to `command`, which must behave like agent_main.c."""
    fake_serial = FakeSerial(command)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(link, "serial", SimpleNamespace(serial_for_url=fake_serial.open))
            patch.setattr(link, "time", SimpleNamespace(monotonic=lambda: fake_serial.seconds))
            patch.setattr(link, "secrets", SimpleNamespace(randbelow=lambda _: 0x1234_5678))
            yield fake_serial
    finally:
        fake_serial.stop_process()


class FakeSerial(AbstractContextManager):
    """`filter_request` and `filter_reply` may be set to functions that alter the transferred bytes."""

    port = "/dev/fake"

    def __init__(self, command):
        self._command, self._receive_buffer = command, b""
        self.filter_request = self.filter_reply = bytes
        self.reply_bytes, self.seconds = 0, 0.0
        self._start_process()

    def restart_process(self):
        self.stop_process()
        self._start_process()

    def stop_process(self):
        self._process.communicate()

    def _start_process(self):
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    # The rest is pyserial's interface.

    def open(self, port, baudrate, timeout, exclusive):
        self.baudrate, self._timeout_seconds, self._receive_buffer = baudrate, timeout, b""
        return self

    def __exit__(self, *_):
        pass

    @property
    def in_waiting(self):
        return len(self._receive_buffer)

    def write(self, data):
        print(self.filter_request(data).hex(), file=self._process.stdin, flush=True)
        if reply := bytes.fromhex(self._process.stdout.readline()):
            self.reply_bytes += len(reply)
            self._receive_buffer += self.filter_reply(reply)

    def read(self, size):
        if not self._receive_buffer:
            self.seconds += self._timeout_seconds
        data, self._receive_buffer = self._receive_buffer[:size], self._receive_buffer[size:]
        return data
