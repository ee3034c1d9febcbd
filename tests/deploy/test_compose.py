"""The Compose files, as Docker Compose resolves them. No engine is needed."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from bench.paths import REPOSITORY
from tests.support.programs import find_tool, output_of, tool

DOCKER = REPOSITORY / "docker"
ON_THE_CPU = ("-f", "compose.yaml", "-f", "compose.cpu.yaml")
MONITORED = ("--profile", "monitoring")


def compose_command() -> list[str]:
    docker = find_tool("docker")
    if docker and not subprocess.run([docker, "compose"], capture_output=True).returncode:
        return [docker, "compose"]
    return [tool("docker-compose")]


def services(*options: str, **variables: str) -> dict:
    inherited = {name: value for name, value in os.environ.items() if "OUTRIDER" not in name}
    command = (*compose_command(), *options, "config", "--format", "json")
    return json.loads(output_of(*command, cwd=DOCKER, env=inherited | variables))["services"]


def published_addresses(service: dict) -> set[str]:
    return {port["host_ip"] for port in service["ports"]}


def test_the_default_is_the_server_alone_on_the_gpu():
    (server,) = services().values()
    (device,) = server["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]


def test_the_cpu_variant_reserves_no_gpu_and_sets_arguments_that_the_dockerfile_has():
    server = services(*ON_THE_CPU)["outrider"]
    assert "deploy" not in server
    declared = re.findall(r"^ARG (\w+)", (DOCKER / "Dockerfile").read_text(), re.MULTILINE)
    assert {"OUTRIDER_CUDA"} <= set(server["build"]["args"]) <= set(declared)


@pytest.mark.parametrize("variant", [(), ON_THE_CPU], ids=["gpu", "cpu"])
def test_ports_stay_on_loopback_and_mounted_files_exist(variant: tuple[str, ...]):
    resolved = services(*variant, *MONITORED)
    assert set(resolved) == {"outrider", "prometheus", "grafana"}
    for service in resolved.values():
        assert published_addresses(service) == {"127.0.0.1"}
        files = [Path(mount["source"]) for mount in service["volumes"] if mount["type"] == "bind"]
        assert files
        assert all(file.is_file() for file in files), files


def test_opening_the_servers_ports_leaves_the_monitoring_closed():
    resolved = services(*MONITORED, OUTRIDER_BIND="0.0.0.0")
    assert published_addresses(resolved.pop("outrider")) == {"0.0.0.0"}
    assert all(published_addresses(service) == {"127.0.0.1"} for service in resolved.values())


def test_supervisors_wait_longer_than_the_server_drains(build_dir: Path):
    usage = output_of(build_dir / "outrider", "serve", "--help")
    drain_seconds = int(re.search(r"--shutdown-timeout[^\[]*\[(\d+)\]", usage)[1])
    unit = (REPOSITORY / "cmake/package/outrider.service").read_text()
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > drain_seconds
    assert int(services()["outrider"]["stop_grace_period"].removesuffix("s")) > drain_seconds
