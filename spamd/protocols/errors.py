"""The error that the codecs raise."""


class PeerError(Exception):
    """The client violated the protocol. The message names the violation."""
