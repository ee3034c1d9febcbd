"""Sends visits to one server."""

from pathlib import Path
from typing import Self

from bench.client import Client
from bench.server import Server
from bench.soak.grpc_call import GrpcCall
from bench.soak.http_call import HttpCall
from bench.soak.transcript import Call, Transcript, read_to_the_end
from bench.soak.workload import Visit

# gRPC would otherwise take in a whole reply on a stalled client's behalf.
_NARROW_WINDOW = {"grpc.http2.lookahead_bytes": 1024, "grpc.http2.bdp_probe": 0}


class Clients:
    def __init__(self, server: Server, build_dir: Path) -> None:
        self._wide = server.client
        self._http_address = server.http_address
        self._narrow = Client(server.address, build_dir, channel_options=_NARROW_WINDOW)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._narrow.channel.close()

    def send(self, visit: Visit) -> Call:
        if not visit.request.over_grpc:
            return HttpCall(self._http_address, visit)
        return GrpcCall(self._narrow if visit.conduct.stalls else self._wide, visit)

    def ask(self, visit: Visit) -> Transcript:
        call = self.send(visit)
        try:
            return read_to_the_end(call)
        finally:
            call.close()
