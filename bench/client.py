"""A gRPC client for Outrider. Needs only grpcio and protobuf."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any  # the classes are built at run time

_GENERATION = "outrider.v1.Generation"


class Stream(Protocol):
    """The responses of a call that is under way. A failed call raises grpc.RpcError."""

    def __iter__(self) -> Iterator[Message]: ...
    def __next__(self) -> Message: ...
    def cancel(self) -> bool: ...


@dataclass(frozen=True)
class Reply:
    """The responses of one Generate call, joined."""

    text: str
    token_ids: list[int]
    logprobs: list[Message]
    finish_reason: str  # "stop" or "length"
    seed: int
    usage: Message

    @classmethod
    def join(cls, responses: Iterable[Message]) -> Self:
        parts = list(responses)
        last = parts[-1]
        reasons = last.DESCRIPTOR.fields_by_name["finish_reason"].enum_type.values_by_number
        return cls(
            text="".join(part.text for part in parts),
            token_ids=[token for part in parts for token in part.token_ids],
            logprobs=[entry for part in parts for entry in part.logprobs],
            finish_reason=reasons[last.finish_reason].name.removeprefix("FINISH_REASON_").lower(),
            seed=last.seed,
            usage=last.usage,
        )


class Client:
    """One connection. Keyword arguments are a request's fields, with dicts for nested messages."""

    def __init__(
        self,
        address: str,
        build_dir: Path,
        *,
        api_key: str | None = None,
        tls_ca: Path | None = None,
        channel_options: Mapping[str, int] | None = None,
    ) -> None:
        self._metadata = [("authorization", f"Bearer {api_key}")] if api_key else []
        descriptors = (build_dir / "proto" / "generation.desc").read_bytes()
        self._pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
            self._pool.Add(file)
        options = {
            "grpc.enable_http_proxy": 0,
            "grpc.max_receive_message_length": -1,
            "grpc.use_local_subchannel_pool": 1,  # or all clients would share one connection
            **(channel_options or {}),
        }
        if tls_ca:
            credentials = grpc.ssl_channel_credentials(tls_ca.read_bytes())
            self.channel = grpc.secure_channel(address, credentials, list(options.items()))
        else:
            self.channel = grpc.insecure_channel(address, list(options.items()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def stream(self, *, timeout: float | None = None, **fields: Any) -> Stream:
        stream: Stream = self._call(f"{_GENERATION}.Generate", fields, timeout)
        return stream

    def generate(self, *, timeout: float | None = None, **fields: Any) -> Reply:
        return Reply.join(self.stream(timeout=timeout, **fields))

    def tokenize(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        fields = {"text": text, "add_special_tokens": add_special_tokens}
        return list(self._call(f"{_GENERATION}.Tokenize", fields).ids)

    def detokenize(self, ids: Sequence[int]) -> str:
        return str(self._call(f"{_GENERATION}.Detokenize", {"ids": ids}).text)

    def server_info(self) -> Message:
        return self._call(f"{_GENERATION}.GetServerInfo", {})

    def is_ready(self) -> bool:
        try:
            report = self._call("grpc.health.v1.Health.Check", {}, timeout=5)
        except grpc.RpcError:
            return False
        return bool(report.status == report.SERVING)

    def _call(self, name: str, fields: Mapping[str, Any], timeout: float | None = None) -> Any:
        method = self._pool.FindMethodByName(name)
        request_class = message_factory.GetMessageClass(method.input_type)
        bind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        call = bind(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=request_class.SerializeToString,
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )
        return call(request_class(**fields), timeout=timeout, metadata=self._metadata)
