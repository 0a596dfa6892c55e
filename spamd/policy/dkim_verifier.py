"""Verify that a message is signed for its From domain, without blocking the event loop."""

import asyncio
import contextlib
import pickle
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Callable, Coroutine

from spamd.config.dkim import DkimSettings
from spamd.filter import DkimResult
from spamd.message.buffer import Buffer
from spamd.policy import dkim_process
from spamd.policy.message_header import MessageHeader
lazy from spamd.policy.dkim_keys import KeyResolver

MAX_MESSAGE_BYTES = 32 * 1024**2

_DNS_TIMEOUT_FRACTION = 0.6  # of dkim.timeout, which leaves time to check the keys that arrived


class DkimVerifier:
    """For one event loop. The resolver and the child process start on first use."""

    def __init__(self, settings: DkimSettings) -> None:
        self.settings = settings
        self._resolver: tuple[DkimSettings, asyncio.Task[KeyResolver]] | None = None
        self._process: Process | None = None
        self._process_lock = asyncio.Lock()

    async def verify_message(self, raw: Buffer, from_domain: str) -> DkimResult:
        """The result is "temperror" if DNS fails, or the message is over a limit."""
        if not (values := MessageHeader(raw).find_values("dkim-signature")):
            return "fail"
        try:
            async with asyncio.timeout(self.settings.timeout):
                return await self._verify_signatures(raw, values, from_domain)
        except TimeoutError, OSError:
            return "temperror"

    async def close(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _verify_signatures(
        self, raw: Buffer, values: list[bytes], from_domain: str
    ) -> DkimResult:
        resolver = await self._get_resolver()
        signatures = resolver.select_signatures(values, from_domain)
        timeout = self.settings.timeout * _DNS_TIMEOUT_FRACTION
        keys = await asyncio.gather(*(resolver.fetch_key(name, timeout) for _, name in signatures))
        usable = [(index, key) for (index, _), key in zip(signatures, keys, strict=True) if key]
        if usable and len(raw) > MAX_MESSAGE_BYTES:
            return "temperror"
        if usable and await self._run_in_process(raw, usable):
            return "pass"
        return "temperror" if None in keys else "fail"

    async def _get_resolver(self) -> KeyResolver:
        if not self._resolver or self._resolver[0] != self.settings:
            # The lambda defers the lazy import, which is slow, to the thread.
            creation = asyncio.to_thread(lambda: KeyResolver(self.settings.dns_servers))
            self._resolver = self.settings, asyncio.create_task(creation)
        try:
            return await asyncio.shield(self._resolver[1])
        except OSError:
            self._resolver = None
            raise

    async def _run_in_process(self, raw: Buffer, signatures: list[tuple[int, bytes]]) -> bool:
        async with self._process_lock:
            if not self._process or self._process.returncode is not None:
                self._process = await asyncio.create_subprocess_exec(
                    sys.executable,
                    "-P",
                    dkim_process.__file__,
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=DEVNULL,
                )
            process, reply = self._process, b""
            assert process.stdin and process.stdout
            try:
                process.stdin.write(pickle.dumps((raw[:], signatures)))
                reply = await process.stdout.read(1)
                if not reply and await process.wait() != -signal.SIGPROF:
                    raise OSError("the DKIM process exited")
            finally:
                if not reply:  # a late reply would be taken for the next message's
                    await self.close()
            return reply == dkim_process.VALID


class BlockingVerifier:
    """A DkimVerifier with an event loop of its own, for a thread that has none."""

    def __init__(self, settings: DkimSettings) -> None:
        self._runner = asyncio.Runner()
        self._verifier = DkimVerifier(settings)

    def run[T](self, function: Callable[[DkimVerifier], Coroutine[None, None, T]]) -> T:
        return self._runner.run(function(self._verifier))

    def close(self) -> None:
        with self._runner:
            self.run(DkimVerifier.close)
