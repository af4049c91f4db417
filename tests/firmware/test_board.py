"""The serial agent and its host, with each kind of line fault."""

import os
import re
import shutil
import socket
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from serial import rfc2217, serial_for_url

import simmer
from simmer import cli
from simmer.budget import Cost
from simmer.cores import CORES
from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.targets import toolchain
from simmer.targets.host import HostFirmware
from simmer.targets.serial.board import BoardFirmware
from simmer.targets.serial.frames import END, ESCAPE, FrameReader, encode_frame
from simmer.targets.serial.link import REPLY, REQUEST, BoardError, Command, ReplyStatus, open_link
from simmer.verification import parity
from support.c_builds import SANITIZERS, STRICT
from support.firmware import write_model
from support.graphs import build_linear_graph, generate_input
from support.sample_models import ROOT, build_classifier, build_detector
from support.serial_emulator import FakeSerial, emulate_serial_port


def build_agent(directory, elf, flags=(*STRICT, *SANITIZERS, "-O0")):
    sources = [*directory.glob("*.c"), ROOT / "tests/support/agent_main.c"]
    return toolchain.build(CORES["host"], sources, [directory], elf, flags)


def build_project(root, model):
    directory = root / "firmware"
    write_model(directory, model, name="oven")
    get_reference = cache(lambda: HostFirmware(directory, "oven", ["-O0"]))
    return SimpleNamespace(
        model=model,
        directory=directory,
        agent=build_agent(directory, root / "agent"),
        get_reference=get_reference,
    )


@pytest.fixture(scope="module")
def oven(tmp_path_factory):
    return build_project(tmp_path_factory.mktemp("oven"), build_classifier())


@contextmanager
def connect_board(uart, project, directory=None, name="oven"):
    with open_link(uart.port, 1_000_000) as link:
        directory, cost = directory or project.directory, Cost(0, 0, 1000)
        yield BoardFirmware(directory, name, link, cost, project.get_reference), link


def check_parity(project, board):
    batch = generate_input(project.model.graph, 3)
    return parity.compare_with_reference(project.model, batch, {"board": board})["board"]


def test_board_has_parity_without_transferring_layers(oven):
    with emulate_serial_port(oven.agent) as uart, connect_board(uart, oven) as (board, link):
        assert check_parity(oven, board) == parity.ParityResult(0, None)
        assert (board.run_self_test(), board.cycles, link.retry_count) == (0, [1000] * 3, 0)
        assert uart.reply_bytes < sum(size for step in board.layout.steps for _, _, size in step) + 1000


def test_board_detections_match_reference(tmp_path):
    project = build_project(tmp_path, build_detector())
    with emulate_serial_port(project.agent) as uart, connect_board(uart, project) as (board, _):
        assert check_parity(project, board) == parity.ParityResult(0, None)
        assert len(board.detect(generate_input(project.model.graph))[0]) > 1


def test_verify_names_first_mismatching_layer_on_board(tmp_path, capsys):
    model = build_classifier()
    save_model(model, tmp_path / "oven.simmer")
    simmer.compile(tmp_path / "oven.simmer", out=tmp_path / "out", name="oven", target="host")
    source = shutil.copytree(tmp_path / "out/firmware", tmp_path / "flashed") / "oven.c"
    first_array = re.search(r"static const int8_t [^;]*? = \{([^}]*)", source.read_text())[1]
    source.write_text(source.read_text().replace(first_array, first_array.replace(",", " ^ 2,"), 1))
    with emulate_serial_port(build_agent(source.parent, tmp_path / "agent", ["-O0"])) as uart:
        status = cli.main(
            ["verify", str(tmp_path / "out"), "--port", uart.port, "--samples=2", "--clock=1MHz"]
        )
    output = capsys.readouterr()
    first_layer = next(node.name for node in model.graph.nodes if node.macs)
    layer = output.err.rpartition("the first layer that differs is ")[2].strip()
    assert status == 1 and "parity on board failed" in output.err
    assert first_layer in (layer, *HostFirmware(source.parent, "oven", ["-O0"]).layout.fused[layer])
    assert "cycles on the board     1,000, 1.0 ms" in output.out
    assert "self test on board      failed: it returned status -5" in output.out


def serve_rfc2217(listener, uart):
    """Bridge one RFC 2217 client of `listener` to the agent behind `uart`, until it disconnects."""
    with listener.accept()[0] as connection, serial_for_url("loop://") as settings:
        manager = rfc2217.PortManager(settings, SimpleNamespace(write=connection.sendall))
        while received := connection.recv(4096):
            uart.write(b"".join(manager.filter(received)))
            connection.sendall(b"".join(manager.escape(uart.read(uart.in_waiting))))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial.rfc2217")
def test_verify_reaches_board_through_rfc2217(tmp_path):
    save_model(Model(int8_graph=build_linear_graph(300, 4)), tmp_path / "oven.simmer")
    simmer.compile(tmp_path / "oven.simmer", out=tmp_path / "out", name="oven", target="host")
    uart = FakeSerial([build_agent(tmp_path / "out/firmware", tmp_path / "agent", ["-O0"])])
    uart.open(uart.port, 115_200, timeout=0, exclusive=True)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(120)
        server = pool.submit(serve_rfc2217, listener, uart)
        port = f"rfc2217://127.0.0.1:{listener.getsockname()[1]}"
        report = simmer.verify(tmp_path / "out", port=port, samples=4)
        server.result()
    uart.stop_process()
    assert (report["parity"]["checked"], report["parity"]["mismatches"]) == (["host", "board"], 0)
    assert (report["board"]["port"], report["board"]["cycles"]) == (port, 1000)


def make_corrupting_filter(probability, seed):
    """Return a filter that flips, drops or inserts one byte of a transfer with `probability`."""
    random = np.random.default_rng(seed)

    def corrupt_bytes(data):
        if random.random() >= probability:
            return data
        position = random.integers(len(data))
        byte = data[position : position + 1]
        replacement = [bytes([byte[0] ^ 4]), b"", END + byte][position % 3]
        return data[:position] + replacement + data[position + 1 :]

    return corrupt_bytes


def test_link_retries_corrupt_frames(oven):
    with emulate_serial_port(oven.agent) as uart, connect_board(uart, oven) as (board, link):
        uart.filter_request = make_corrupting_filter(0.15, 1)
        uart.filter_reply = make_corrupting_filter(0.15, 2)
        assert check_parity(oven, board) == parity.ParityResult(0, None)
        assert link.retry_count > 0


def test_agent_does_not_repeat_run_after_lost_reply(oven):
    sample, lost_replies = generate_input(oven.model.graph), []

    def lose_first_result(data):
        if not lost_replies and len(data) >= REPLY.size + 12 + 6:
            lost_replies.append(data)
            return b""
        return data

    with emulate_serial_port(oven.agent) as uart, connect_board(uart, oven) as (board, _):
        uart.filter_reply = lose_first_result
        np.testing.assert_array_equal(board.run(sample), oven.get_reference().run(sample))
    assert lost_replies


def test_link_reports_persistent_corruption(oven):
    with emulate_serial_port(oven.agent) as uart, connect_board(uart, oven) as (board, _):
        uart.filter_request = lambda data: data.replace(END, END + b"?", 1)
        with pytest.raises(BoardError, match="too noisy"):
            board.run_self_test()


@pytest.mark.parametrize("is_start_received", [True, False])
def test_link_reports_reset(oven, is_start_received):
    with emulate_serial_port(oven.agent) as uart, connect_board(uart, oven) as (board, _):

        def reset_once(data):
            uart.filter_request = bytes
            uart.restart_process()
            return b"" if is_start_received else data

        uart.filter_request = reset_once
        if not is_start_received:
            uart.filter_reply = lambda data: data.replace(
                encode_frame(REPLY.pack(ReplyStatus.STARTED, 0, 0)), b""
            )
        with pytest.raises(BoardError, match="was reset during the self test"):
            board.run_self_test()


def test_link_reports_timeout(oven):
    with emulate_serial_port(oven.agent) as uart, connect_board(uart, oven) as (board, _):
        uart.filter_reply = lambda _: b""
        with pytest.raises(BoardError, match=r"fell silent for \d+ s during the self test"):
            board.run_self_test()


def test_link_reports_disconnected_port():
    controller, terminal = os.openpty()
    with open_link(os.ttyname(terminal)) as link:
        os.close(terminal)
        os.close(controller)
        with pytest.raises(BoardError, match=r"lost /dev/.*check the cable"):
            link.send_request(Command.HELLO)


@pytest.mark.parametrize(
    ("reply_filter", "message"),
    [
        (lambda _: b"", "no answer from .* runs the agent at 1000000 baud"),
        (lambda _: b"login: \x1b", r"another program's output, starting b'login: \\x1b"),
        (lambda _: np.random.default_rng(0).bytes(999), "sends noise .* --baud 1000000"),
        (bytes, "echoes"),
    ],
)
def test_handshake_reports_port_without_agent(oven, reply_filter, message):
    with emulate_serial_port("cat") as uart:
        uart.filter_reply = reply_filter
        with pytest.raises(BoardError, match=message), connect_board(uart, oven):
            pass


@pytest.mark.parametrize(
    ("name", "seed", "spare_bytes", "message"),
    [
        ("fridge", 0, "0", "wrong model, 'oven' and not 'fridge'"),
        ("oven", 1, "0", "wrong model: its 'oven' has other weights"),
        ("oven", 0, "-1", "size it with OVEN_ARENA_BYTES"),
    ],
)
def test_handshake_rejects_other_firmware(oven, tmp_path, name, seed, spare_bytes, message):
    write_model(tmp_path, build_classifier(seed), name=name)
    with (
        emulate_serial_port(oven.agent, spare_bytes) as uart,
        pytest.raises(BoardError, match=message),
        connect_board(uart, oven, tmp_path, name),
    ):
        pass


def test_open_link_rejects_invalid_port(tmp_path):
    (tmp_path / "file").touch()
    for name in ("absent", "file"):
        with pytest.raises(simmer.InputError, match="cannot open"), open_link(str(tmp_path / name)):
            pass


SPECIAL_BYTES = st.lists(st.sampled_from([END, ESCAPE, b"\xdc", b"\xdd", b"\0", b"a"]), max_size=30).map(
    b"".join
)


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
@given(
    st.lists(st.tuples(SPECIAL_BYTES | st.binary(), SPECIAL_BYTES | st.binary()), max_size=5),
    st.integers(1, 40),
)
def test_frame_reader_finds_every_frame_in_noise(pairs, chunk_bytes):
    line, reader = b"".join(noise + encode_frame(b"!" + content) for noise, content in pairs), FrameReader()
    frames = [
        frame
        for position in range(0, len(line), chunk_bytes)
        for frame in reader.decode_frames(line[position : position + chunk_bytes])
        if frame
    ]
    # Noise can have a valid checksum: eight bytes of FF do.
    assert [frame[1:] for frame in frames if frame.startswith(b"!")] == [content for _, content in pairs]


def test_frame_reader_rejects_every_single_bit_error():
    frame = encode_frame(bytes(range(0xB8, 0xE0)))
    for bit in range(8 * len(frame)):
        assert not any(FrameReader().decode_frames((int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))))


def test_board_firmware_rejects_malformed_replies(oven):
    random = np.random.default_rng(0)

    def randomize_replies(data):
        contents = filter(None, FrameReader().decode_frames(data))
        replies = (
            frame[: REPLY.size] + random.bytes(random.choice([0, 3, 12, 12, 40])) for frame in contents
        )
        return b"".join(map(encode_frame, replies))

    with emulate_serial_port(oven.agent) as uart:
        for attempt in range(20):
            uart.filter_reply = randomize_replies if attempt % 2 else bytes
            with pytest.raises(BoardError), connect_board(uart, oven) as (board, _):
                uart.filter_reply = randomize_replies
                check_parity(oven, board)


def test_agent_handles_fuzzed_requests(oven):
    random, size = np.random.default_rng(0), oven.get_reference().layout.arena_bytes
    numbers = [0, 1, 255, 256, 257, size - 1, size, size + 1, 2**31, 2**32 - 1]

    def encode_request(command, index=0, size_bytes=0, data=b"", sequence=0):
        return encode_frame(REQUEST.pack(command, sequence, 7, index, size_bytes) + data)

    line, expected_sequences = [encode_request(Command.HELLO)], []
    for index in range(3000):
        first, second = random.choice(numbers, 2).tolist()
        data = random.bytes(random.choice([0, 1, 255, 256]))
        frame = encode_request(index % 10, first, second, data, index % 256)
        if index % 3:
            expected_sequences.append(index % 256)
        else:
            frame = [
                frame[:-2],
                random.bytes(600),
                ESCAPE * 700,
                encode_frame(data[:9]),
                encode_frame(bytes(271)),
            ][index % 5]
        line.append(frame)
    written = bytes(range(256))
    line += [
        encode_request(Command.WRITE, size - 256, 256, written),
        encode_request(Command.CHECKSUM, size - 256, 256),
    ]
    output = subprocess.check_output([oven.agent], input=b"".join(line).hex(), text=True)
    replies = FrameReader().decode_frames(bytes.fromhex(output))
    actual_sequences = [reply[1] for reply in replies if reply[0] in (ReplyStatus.DONE, ReplyStatus.REJECTED)]
    assert actual_sequences == [0, *expected_sequences, 0, 0]
    assert replies[-1][REPLY.size :] == zlib.crc32(written).to_bytes(4, "little")
