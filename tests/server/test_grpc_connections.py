"""What many gRPC connections and calls cost the server."""

import queue
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from bench.server import serve
from tests.server.http.clients import http_client


def count_of(server, kind):
    return len(list(Path(f"/proc/{server.process.pid}/{kind}").iterdir()))


def test_accepting_goes_on_after_a_lack_of_descriptors(build_dir, config_file):
    with serve(build_dir, ["--config", config_file]) as server:
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = count_of(server, "fd") + 10
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, hard))
        host, _, port = server.address.rpartition(":")
        with ExitStack() as crowd:
            for _ in range(30):
                crowd.enter_context(socket.create_connection((host, int(port))))
            server.wait_for(lambda: "gRPC connections have to wait: Too many" in server.log())
            assert server.client.generate(prompt="The", stopping={"max_tokens": 2}).token_ids
        own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(server.address, own_connection) as channel:
            assert channel.unary_unary("/outrider.v1.Generation/GetServerInfo")(b"", timeout=30)


@pytest.mark.parametrize("crowded", ["gRPC", "HTTP"])
def test_idle_connections_to_one_port_leave_the_other_its_share(
    build_dir, config_file, tmp_path, crowded
):
    (limited := tmp_path / "outrider").write_text(
        f'#!/bin/sh\nulimit -n 200; exec "{build_dir}/outrider" "$@"'
    )
    limited.chmod(0o755)
    (tmp_path / "proto").symlink_to(build_dir / "proto")
    own_connection = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]

    def call(protocol):
        if protocol == "HTTP":
            with http_client(server) as http:
                return http.get("/health").raise_for_status()
        with grpc.insecure_channel(server.address, own_connection) as channel:
            return channel.unary_unary("/outrider.v1.Generation/GetServerInfo")(b"", timeout=30)

    with serve(tmp_path, ["--config", config_file]) as server:
        address = server.address if crowded == "gRPC" else server.http_address
        host, _, port = address.rpartition(":")
        with ExitStack() as crowd:
            for _ in range(220):
                crowd.enter_context(socket.create_connection((host, int(port))))
            server.wait_for(lambda: f"{crowded} connections have to wait" in server.log())
            assert call("HTTP" if crowded == "gRPC" else "gRPC")
        assert call(crowded)


def test_reflection_answers_under_both_its_names(server):
    question = reflection_pb2.ServerReflectionRequest(
        file_containing_symbol="grpc.reflection.v1.ServerReflection"
    )
    answers = [
        next(
            server.client.channel.stream_stream(
                f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
            )(iter([question.SerializeToString()]), timeout=30)
        )
        for version in ("v1", "v1alpha")
    ]
    assert answers[0] == answers[1]
    answer = reflection_pb2.ServerReflectionResponse.FromString(answers[0])
    assert b"grpc/reflection/v1/" in answer.file_descriptor_response.file_descriptor_proto[0]


def test_open_reflection_calls_need_no_threads(server):
    stub = reflection_pb2_grpc.ServerReflectionStub(server.client.channel)
    before = count_of(server, "task")
    with ExitStack() as calls:
        for _ in range(100):
            questions = queue.SimpleQueue()
            calls.callback(questions.put, None)
            questions.put(reflection_pb2.ServerReflectionRequest(list_services=""))
            answers = stub.ServerReflectionInfo(iter(questions.get, None))
            calls.callback(answers.cancel)
            assert len(next(answers).list_services_response.service) == 4
        assert count_of(server, "task") < before + 32


def test_reflection_answers_each_kind_of_question(server):
    extension = reflection_pb2.ExtensionRequest(containing_type="outrider.v1.Usage")
    questions = [
        reflection_pb2.ServerReflectionRequest(host="here", **fields)
        for fields in (
            {"file_by_filename": "outrider/v1/generation.proto"},
            {"file_containing_symbol": "outrider.v1.Generation.Generate"},
            {"all_extension_numbers_of_type": "outrider.v1.Usage"},
            {"file_by_filename": "other.proto"},
            {"file_containing_symbol": "outrider.v1.Other"},
            {"all_extension_numbers_of_type": "outrider.v1.Other"},
            {"file_containing_extension": extension},
            {},
        )
    ]
    stub = reflection_pb2_grpc.ServerReflectionStub(server.client.channel)
    answers = list(stub.ServerReflectionInfo(iter(questions)))
    assert [answer.original_request for answer in answers] == questions
    assert {answer.valid_host for answer in answers} == {"here"}
    assert b"GenerateRequest" in answers[0].file_descriptor_response.file_descriptor_proto[0]
    assert answers[1].file_descriptor_response == answers[0].file_descriptor_response
    assert answers[2].all_extension_numbers_response.base_type_name == "outrider.v1.Usage"
    codes = [grpc.StatusCode.NOT_FOUND] * 4 + [grpc.StatusCode.UNIMPLEMENTED]
    assert [answer.error_response.error_code for answer in answers[3:]] == [
        code.value[0] for code in codes
    ]
