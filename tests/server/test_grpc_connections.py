"""What many gRPC connections and calls cost the server."""

import queue
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from bench.server import serve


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
            assert len(next(answers).list_services_response.service) == 3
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
