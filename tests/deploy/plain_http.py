"""Plain HTTP, to a server or to what stands before or beside it."""

import json
import urllib.request
from http.client import HTTPResponse


def fetch(address: str, path: str, body: object = None) -> HTTPResponse:
    """GET, or POST with a JSON body. Raises HTTPError unless it succeeds."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://{address}{path}", data, headers)
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)


def scrape(address: str) -> str:
    with fetch(address, "/metrics") as response:
        return response.read().decode()


def complete(address: str, **fields: object) -> dict:
    body = {"model": "tiny", "prompt": "Hello", "max_tokens": 8, "ignore_eos": True} | fields
    with fetch(address, "/v1/completions", body) as response:
        return json.load(response)
