"""Finding the account that owns the other end of a loopback TCP connection."""

import functools
import ipaddress
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from keyblock.errors import Invalid

type Address = tuple[str, int]
type PeerCheck = Callable[[Address, Address], bool]
"""Takes a connection's client and server addresses. True only if this process's account owns the client socket."""

# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h; see sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_ESTABLISHED = 1
_ANY_INTERFACE_AND_COOKIE = struct.pack("=Iq", 0, -1)
_NETLINK_HEADER = struct.Struct("=IHH8x")
"""nlmsghdr: length, type, flags."""
_DIAG_REQUEST = struct.Struct("=BB2xI")
"""inet_diag_req_v2 up to its socket id: family, protocol, state mask."""
_DIAG_SOCKET_ID = struct.Struct("!HH16s16s")
"""inet_diag_sockid up to its interface: source port, destination port, source address, destination address."""
_DIAG_REPLY = struct.Struct("=xB62xII")
"""inet_diag_msg: state, uid, inode."""


def select_peer_check(family: socket.AddressFamily, host: str) -> PeerCheck:
    """Return the first check that recognises a connection from this process to `host`, or raise `Invalid`."""
    with socket.socket(family) as listener, socket.socket(family) as client:
        listener.bind((host, 0))
        listener.listen()
        client.connect(listener.getsockname())
        for check in (is_own_socket_by_netlink, is_own_socket_by_process_scan):
            if check(client.getsockname()[:2], listener.getsockname()[:2]):
                return check
    raise Invalid(
        "this system does not report which account owns a connection, so the server cannot keep other accounts out; "
        "set KEYBLOCK_TOKEN to a long random secret",
        "token_required",
    )


def is_own_socket_by_netlink(client: Address, server: Address) -> bool:
    """Ask the Linux kernel for that one socket, in constant time."""
    if not hasattr(socket, "AF_NETLINK"):
        return False
    source, destination = parse_ip_address(client[0]), parse_ip_address(server[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    request = (
        _DIAG_REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_ESTABLISHED)
        + _DIAG_SOCKET_ID.pack(client[1], server[1], source.packed, destination.packed)
        + _ANY_INTERFACE_AND_COOKIE
    )
    header = _NETLINK_HEADER.pack(_NETLINK_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
            netlink.send(header + request)
            response = netlink.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return False
    if _NETLINK_HEADER.unpack_from(response)[1] != _SOCK_DIAG_BY_FAMILY:
        return False
    state, uid, inode = _DIAG_REPLY.unpack_from(response, _NETLINK_HEADER.size)
    # The kernel also answers with a listener on the client's port, and reports uid 0 for a closed socket.
    return bool(state == _TCP_ESTABLISHED and inode and uid == os.geteuid())


def is_own_socket_by_process_scan(client: Address, server: Address) -> bool:
    """Search the sockets of this account's processes. For macOS, and for sandboxes without sock_diag."""
    import psutil

    expected = _normalize_addresses(client, server)
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.uids().effective == os.geteuid() and any(
                connection.status == psutil.CONN_ESTABLISHED
                and _normalize_addresses(connection.laddr, connection.raddr) == expected
                for connection in process.net_connections("tcp")
            ):
                return True
    return False


@functools.lru_cache
def parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Convert an IPv4-mapped address, such as ::ffff:127.0.0.1, to the IPv4 address that it stands for."""
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


def _normalize_addresses(*addresses: Address) -> list[tuple[object, int]]:
    return [(parse_ip_address(host), port) for host, port in addresses]
