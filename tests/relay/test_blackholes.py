"""Connections whose packets vanish, as after a NAT has forgotten them.

The cases run together in a network namespace of their own, where this file is the program.
"""

import asyncio
import ctypes
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import uvloop

from tests.support.outside import ROOT
from tests.support.provider import PATIENCE, Provider
from tests.support.rig import Rig, until
from tests.support.sockets import dial
from tests.support.streams import REPLY
from tests.support.wires import SocketProvider

IN_A_NAMESPACE = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
SO_ATTACH_FILTER = 26


@pytest.mark.slow
def test_blackholed_connections_are_found(tmp_path):
    if sys.platform != "linux" or subprocess.run(["env", *IN_A_NAMESPACE, "true"], capture_output=True).returncode:
        pytest.skip("needs `unshare -rn` and `ip`")
    command = [*IN_A_NAMESPACE, sys.executable, "-m", "tests.relay.test_blackholes", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stderr


def blackhole(transport):
    """From now on the kernel drops every packet for this socket, and acknowledges none."""
    keep_nothing = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(keep_nothing))
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


def proxy_to(provider, records, **settings):
    return Rig({"upstreams": {"main": {"base_url": provider.url}}, "records": str(records)} | settings)


async def twelve_dead_connections_delay_one_turn(records):
    async with Provider() as provider, proxy_to(provider, records) as rig:
        asked = [asyncio.create_task(rig.ask()) for _ in range(12)]
        for seen in [await provider.next() for _ in asked]:
            seen.reply()
        await asyncio.gather(*asked)
        await asyncio.sleep(0.1)  # for the last acknowledgements
        for connection in provider.open:
            blackhole(connection.transport)
        provider.always()
        for _ in range(12):
            assert (await rig.ask()).data == b"".join(REPLY)
        assert [record.resent for record in (await rig.records(24))[12:]] == [True] + [False] * 11


async def a_socket_is_closed_when_a_side_vanishes_between_responses(records, side):
    async with SocketProvider() as sockets, proxy_to(sockets, records, timeouts={"dead_peer": "1s"}) as rig:
        agent, provider = await dial(rig, "/v1/responses"), await sockets.next()
        gone, other = (agent, provider) if side == "agent" else (provider, agent)
        blackhole(gone.transport)
        await other.wait_closed()
        await until(lambda: not rig.relay.active)
        gone.transport.abort()


async def main(folder):
    async with asyncio.timeout(PATIENCE):
        await asyncio.gather(
            twelve_dead_connections_delay_one_turn(folder / "pool"),
            a_socket_is_closed_when_a_side_vanishes_between_responses(folder / "agent", "agent"),
            a_socket_is_closed_when_a_side_vanishes_between_responses(folder / "provider", "provider"),
        )


if __name__ == "__main__":
    uvloop.run(main(Path(sys.argv[1])))
