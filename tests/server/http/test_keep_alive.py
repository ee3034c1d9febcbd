"""A client may send its next request before the server has heard that its last write is done."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

CLIENTS = 8


def test_large_requests_in_quick_succession_are_all_answered(server):
    def statuses(address: str) -> set[int]:
        seen = set()
        with closing(HTTPConnection(address, timeout=60)) as connection:
            for _ in range(200):
                connection.request("POST", "/v1/completions", b"[" * 100_000)
                response = connection.getresponse()
                response.read()
                seen.add(response.status)
        return seen

    with ThreadPoolExecutor(CLIENTS) as pool:
        assert list(pool.map(statuses, [server.http_address] * CLIENTS)) == [{400}] * CLIENTS
