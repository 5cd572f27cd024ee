"""A temporary Kubo daemon as the libp2p host. It maps each libp2p stream to a TCP connection on loopback."""

import asyncio
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from framing import Stream

# The profile `test` listens on 127.0.0.1, and has no bootstrap peers, mDNS, port mapping, AutoTLS or AutoConf.
CONFIG_OVERRIDES = {
    "Addresses": {"Gateway": []},
    "AutoNAT": {"ServiceMode": "disabled"},
    "Experimental": {"Libp2pStreamMounting": True},
    "Routing": {"Type": "none"},
}


class Kubo:
    def __init__(self, repository: str) -> None:
        self.environment = {**os.environ, "IPFS_PATH": repository, "IPFS_TELEMETRY": "off"}
        self._servers: list[asyncio.Server] = []

    async def run_command(self, *arguments: str) -> str:
        options = {"env": self.environment, "capture_output": True, "text": True}
        result = await asyncio.to_thread(subprocess.run, ["ipfs", *arguments], **options)
        if result.returncode != 0:
            raise ConnectionError(f"`ipfs {' '.join(arguments)}` failed: {result.stderr.strip()}")
        return result.stdout.strip()

    async def accept_streams(self, name: str) -> asyncio.Queue[Stream]:
        """Lists the protocol `name` in identify, and returns the queue of its inbound streams."""
        streams: asyncio.Queue[Stream] = asyncio.Queue()
        server = await asyncio.start_server(lambda *stream: streams.put_nowait(stream), "127.0.0.1", 0)
        self._servers.append(server)
        await self._add_tunnel("listen", name, server.sockets[0].getsockname()[1])
        return streams

    async def open_stream(self, name: str, node_address: str) -> Stream:
        # `ipfs p2p forward` rejects port 0.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        await self._add_tunnel("forward", name, port, node_address)
        return await asyncio.open_connection("127.0.0.1", port)

    async def _add_tunnel(self, command: str, name: str, port: int, *target: str) -> None:
        protocol, local_address = f"/chainmesh/{name}/1.0.0", f"/ip4/127.0.0.1/tcp/{port}"
        await self.run_command("p2p", command, "--allow-custom-protocol", protocol, local_address, *target)


@asynccontextmanager
async def start_kubo() -> AsyncIterator[Kubo]:
    with tempfile.TemporaryDirectory() as repository:
        kubo = Kubo(repository)
        await kubo.run_command("init", "--profile=test")
        config_file = Path(repository, "config")
        config = json.loads(config_file.read_text())
        for section, values in CONFIG_OVERRIDES.items():
            config[section] |= values
        config_file.write_text(json.dumps(config))

        # In its own session, so that Ctrl-C reaches only this process, which then stops it.
        daemon = await asyncio.create_subprocess_exec(
            "ipfs", "daemon", env=kubo.environment, stdout=subprocess.PIPE, start_new_session=True
        )
        try:
            await daemon.stdout.readuntil(b"Daemon is ready")
            yield kubo
        finally:
            with suppress(ProcessLookupError):
                daemon.terminate()
            await daemon.communicate()
