"""A visit over gRPC."""

from typing import Any

import grpc

from bench.client import Client
from bench.soak.transcript import TIMEOUT_S, Refusal, Transcript
from bench.soak.workload import Visit

_STOPPING = ("max_tokens", "min_tokens", "stop", "stop_token_ids", "ignore_eos")


class GrpcCall:
    def __init__(self, client: Client, visit: Visit) -> None:
        self.transcript = Transcript()
        self._stream = client.stream(timeout=TIMEOUT_S, **_fields(visit))

    def read_part(self) -> bool:
        try:
            response = next(self._stream)
        except StopIteration:
            return False
        except grpc.RpcError as error:
            self.transcript.refusal = Refusal(error.code().name, error.details())
            return False
        choice = self.transcript.choices[0]
        choice.text += response.text
        choice.token_ids += response.token_ids
        choice.logprobs += [entry.SerializeToString() for entry in response.logprobs]
        if response.finish_reason:
            choice.finish_reason = str(response.finish_reason)
            self.transcript.usage = (response.usage.prompt_tokens, response.usage.completion_tokens)
        return True

    def close(self) -> None:
        self._stream.cancel()


def _fields(visit: Visit) -> dict[str, Any]:
    request = visit.request
    fields: dict[str, Any] = {
        "sampling": {key: value for key, value in request.options.items() if key not in _STOPPING},
        "stopping": {key: value for key, value in request.options.items() if key in _STOPPING},
        "speculation": {"max_draft_tokens": visit.max_draft_tokens},
        "logprobs": request.logprobs,
    }
    if request.messages is not None:
        return fields | {"chat": {"messages": request.messages}}
    if isinstance(request.prompt, str):
        return fields | {"prompt": request.prompt}
    return fields | {"tokens": {"ids": request.prompt}}
