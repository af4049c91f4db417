"""SLIP frames with a CRC-32, as simmer_link.h defines them."""

import re
import zlib

END, ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = ESCAPE + b"\xdc", ESCAPE + b"\xdd"
_BAD_ESCAPE = re.compile(b"\xdb(?![\xdc\xdd])")

_MAX_FRAME_BYTES = 4096
"""The limit on an encoded frame, which bounds the memory that continuous noise can take."""


def encode_frame(content: bytes) -> bytes:
    payload = content + _compute_checksum(content)
    return END + payload.replace(ESCAPE, _ESCAPED_ESCAPE).replace(END, _ESCAPED_END) + END


class FrameReader:
    def __init__(self) -> None:
        self._partial_frame = b""

    def decode_frames(self, received: bytes) -> list[bytes | None]:
        """Return the content of each frame that ends in `received`, or None for a corrupt frame."""
        *frames, rest = (self._partial_frame + received).split(END)
        self._partial_frame = rest[: _MAX_FRAME_BYTES + 1]
        return [_decode_frame(frame) for frame in frames if frame]


def _decode_frame(frame: bytes) -> bytes | None:
    if len(frame) > _MAX_FRAME_BYTES or _BAD_ESCAPE.search(frame):
        return None
    payload = frame.replace(_ESCAPED_END, END).replace(_ESCAPED_ESCAPE, ESCAPE)
    return payload[:-4] if _compute_checksum(payload[:-4]) == payload[-4:] else None


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")
