from hypothesis import given
from hypothesis import strategies as st

from drayard.addons.idle.proxy.http import QUIET_PATHS, Request

PIECES = (b"GET / HTTP/1.1", b"\r", b"\n", b"\r\n", b" ", b":", b"\xff", b"Content-Length:", b"9")
LINES = st.text(st.characters(max_codepoint=255, exclude_characters="\r\n"), min_size=1)


@given(st.lists(LINES, min_size=1, max_size=5), st.binary())
def test_a_head_is_passed_on_byte_for_byte_and_its_body_is_left(lines, body):
    head = "\r\n".join([*lines, "", ""]).encode("latin-1")
    buffer = bytearray(head[:-1])
    assert Request.take(buffer) is None
    buffer += head[-1:] + body
    assert (bytes(Request.take(buffer)), buffer) == (head, body)


@given(st.lists(st.sampled_from(PIECES)))
def test_no_head_is_an_error_of_ours(pieces):
    request = Request.take(bytearray(b"".join(pieces) + b"\n\n"))
    if request.is_http1:
        assert request.declared_bytes >= 0
        assert not request.is_quiet(QUIET_PATHS)


def test_closing_replaces_what_would_keep_the_connection_and_nothing_else():
    lines = ("connection: Keep-Alive, TE", "Keep-Alive: timeout=5", "TE: trailers")
    closing = Request("GET / HTTP/1.1", lines).closing()
    assert closing.lines == ("TE: trailers", "Connection: close, TE")


def test_a_post_is_never_a_health_check():
    assert not Request("POST /health HTTP/1.1", ()).is_quiet(QUIET_PATHS)
