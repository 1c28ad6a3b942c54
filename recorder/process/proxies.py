"""Whether gRPC would send the workers' traffic to an HTTP proxy."""

import ipaddress
from collections.abc import Iterable, Mapping

from ..stacks.interruptions import suppress_ours

# gRPC reads the first of each that is set, in lower case only.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
_EXEMPTION_VARIABLES = ("no_grpc_proxy", "no_proxy")
_FIRST_WITH_SUBNETS = (2, 20)  # it has gRPC 1.68, and those before it one from 2020


def proxy_for(
    addresses: Iterable[str], environ: Mapping[str, str], tensorflow: str = ""
) -> tuple[str, bool]:
    """The proxy variable in force, and whether it applies to any of the addresses."""
    variable = next((name for name in _PROXY_VARIABLES if name in environ), "")
    if not variable or not environ[variable].startswith("http://"):  # gRPC ignores any other
        return "", False
    listed = next((environ[name] for name in _EXEMPTION_VARIABLES if name in environ), "")
    exemptions = [entry.strip().lower() for entry in listed.split(",") if entry.strip()]
    if not knows_subnets(tensorflow):
        exemptions = [entry for entry in exemptions if "/" not in entry]
    hosts = {address.rpartition(":")[0].strip("[]").lower() for address in addresses}
    return variable, any(not any(_exempts(e, host) for e in exemptions) for host in hosts)


def knows_subnets(tensorflow: str) -> bool:
    """Whether this release's gRPC takes 10.0.0.0/8 in no_proxy. An unknown one is taken as new."""
    release = tuple(int(part) for part in tensorflow.split(".")[:2] if part.isdecimal())
    return len(release) < 2 or release >= _FIRST_WITH_SUBNETS


def _exempts(entry: str, host: str) -> bool:
    if "/" not in entry:
        return host.endswith(entry)
    with suppress_ours(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return False
