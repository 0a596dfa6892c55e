"""The child process that runs dkimpy: it reads requests from stdin, and answers each with a byte.

Some of dkimpy's regular expressions take quadratic time and hold the GIL, so a thread would not
protect a worker's event loop. This file runs as a script, and imports nothing from spamd.
"""

import logging
import pickle
import signal
import sys

lazy import dkim
lazy from dkim.canonicalization import CanonicalizationPolicy

MAX_CPU_SECONDS = 2  # for one message, after which SIGPROF ends the process
VALID, INVALID = b"1", b"0"

# A signature covers the last field of a name, and a mail client may show one added above it.
_SINGLE_FIELDS = (b"from", b"subject", b"content-type")


def verify_signature(message: bytes, index: int, key_record: bytes) -> bool:
    """Return whether the signature at `index` is valid, and covers the whole body."""
    try:
        verifier = dkim.DKIM(message)
        names = [name.lower() for name, _ in verifier.headers]
        if b"from" not in names or any(names.count(name) > 1 for name in _SINGLE_FIELDS):
            return False
        if not verifier.verify(index, lambda name, timeout: key_record):
            return False
        if b"l" not in (tags := verifier.signature_fields):
            return True
        policy = CanonicalizationPolicy.from_c_value(tags.get(b"c"))
        return len(policy.canonicalize_body(verifier.body)) <= int(tags[b"l"])
    except Exception:  # malformed input raises many types besides DKIMException
        return False


def serve_requests() -> None:
    logging.disable()  # dkimpy logs parts of the message
    while True:
        try:
            message, signatures = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        is_valid = any(verify_signature(message, *signature) for signature in signatures)
        del message
        sys.stdout.buffer.write(VALID if is_valid else INVALID)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve_requests()
