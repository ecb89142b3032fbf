"""Decode a body's content codings, and detect its truncation.

httpx2 detects a truncated gzip or zstd stream, but accepts a truncated deflate or Brotli stream.
"""

import zlib
from collections.abc import Iterator, Sequence

import brotli
import httpx2

_OUTPUT_BYTES_MAX = 1024 * 1024


def decode_chunks(chunks: Iterator[bytes], codings: Sequence[str]) -> Iterator[bytes]:
    """Yield the decoded `chunks`. Raise `httpx2.DecodingError` if they are invalid or truncated."""
    # The checks read a chunk only after httpx2 has decoded it, so it is valid and within the size limit.
    if codings[-1] == "deflate":
        chunks = _require_deflate_end(chunks)
    elif codings[-1] == "br":
        chunks = _require_brotli_end(chunks)
    return httpx2.Response(200, headers={"Content-Encoding": ", ".join(codings)}, content=chunks).iter_bytes()


def _require_deflate_end(chunks: Iterator[bytes]) -> Iterator[bytes]:
    decompressor = None
    for chunk in chunks:
        yield chunk
        if decompressor is None:
            has_zlib_header = chunk[0] & 0x0F == zlib.DEFLATED
            decompressor = zlib.decompressobj(zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS)
        try:
            while decompressor.decompress(chunk, _OUTPUT_BYTES_MAX):
                chunk = decompressor.unconsumed_tail
        except zlib.error as error:
            raise httpx2.DecodingError(str(error)) from error
    if decompressor and not decompressor.eof:
        raise httpx2.DecodingError("The deflate stream is truncated.")


def _require_brotli_end(chunks: Iterator[bytes]) -> Iterator[bytes]:
    decompressor = None
    for chunk in chunks:
        yield chunk
        decompressor = decompressor or brotli.Decompressor()
        while decompressor.process(chunk, output_buffer_limit=_OUTPUT_BYTES_MAX):
            chunk = b""
    if decompressor and not decompressor.is_finished():
        raise httpx2.DecodingError("The Brotli stream is truncated.")
