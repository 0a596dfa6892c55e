"""The baseline: an asyncio TCP relay that copies bytes without parsing or scoring them.

python -m benchmarks.floor PORT NEXT_HOP_PORT
"""

import asyncio
import sys

import uvloop


class RelayProtocol(asyncio.Protocol):
    def __init__(self, peer=None):
        self.peer = peer

    def connection_made(self, transport):
        self.transport = transport
        if self.peer:
            self.peer.peer = self
        else:
            loop = asyncio.get_running_loop()
            connect = loop.create_connection(
                lambda: RelayProtocol(self), "127.0.0.1", int(sys.argv[2])
            )
            self.connect_task = loop.create_task(connect)

    def data_received(self, data):
        self.peer.transport.write(data)  # the peer is set: an SMTP client awaits the greeting

    def connection_lost(self, error):
        if self.peer:
            self.peer.transport.close()


async def main():
    server = await asyncio.get_running_loop().create_server(
        RelayProtocol, "127.0.0.1", int(sys.argv[1])
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
