"""The Kubernetes manifest, against the API's schema and against the server. No cluster runs it."""

import copy
import re
from urllib.error import HTTPError

import kubernetes_validate
import pytest
import yaml

from bench.paths import REPOSITORY
from tests.deploy.plain_http import fetch
from tests.server.harness import run_outrider, stuck_downloading
from tests.support.programs import output_of

OBJECTS = list(yaml.safe_load_all((REPOSITORY / "docker/kubernetes.yaml").read_text()))
(SERVERS,) = (each for each in OBJECTS if each["kind"] == "StatefulSet")
POD = SERVERS["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
DOCKERFILE = (REPOSITORY / "docker/Dockerfile").read_text()


@pytest.mark.parametrize("version", ["1.32", "1.37"])
def test_it_fits_the_schema(version):
    for each in OBJECTS:
        kubernetes_validate.validate(each, version, strict=True)
    misspelt = copy.deepcopy(SERVERS)
    misspelt["spec"]["template"]["spec"]["containers"][0]["readinesProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="readinesProbe"):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_it_fits_the_image(build_dir):
    output_of(build_dir / "outrider", "check", "--config-only", *CONTAINER["args"])
    assert f"USER {POD['securityContext']['runAsUser']}\n" in DOCKERFILE
    assert f"HF_HOME={CONTAINER['volumeMounts'][0]['mountPath']}" in DOCKERFILE
    for port in CONTAINER["ports"]:
        assert f'"--{port["name"]}-port", "{port["containerPort"]}"' in DOCKERFILE


def test_a_downloading_server_is_alive_but_not_ready(build_dir, tmp_path):
    with stuck_downloading(build_dir, tmp_path) as server:
        with fetch(server.http_address, CONTAINER["livenessProbe"]["httpGet"]["path"]) as response:
            assert response.status == 200
        with pytest.raises(HTTPError, match="503"):
            fetch(server.http_address, CONTAINER["readinessProbe"]["httpGet"]["path"])


def test_the_pod_outlasts_its_drain():
    pause_s = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
    drain_s = int(re.findall(r"--shutdown-timeout=(\d+)", " ".join(CONTAINER["args"]))[0])
    assert POD["terminationGracePeriodSeconds"] > pause_s + drain_s


def test_the_gpu_image_does_not_fall_back_to_the_cpu(build_dir, model_flags, monkeypatch):
    monkeypatch.setenv("OUTRIDER_DEVICE", re.findall(r"ARG OUTRIDER_DEVICE=(\w+)", DOCKERFILE)[0])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_outrider(build_dir, "serve", *model_flags[:2], "--port", 0, "--grpc-port", 0)
    assert result.returncode == 1
    assert re.search(r"error .*(GPU|CUDA|cuda)", result.stderr)
    assert "device=cpu\n" in output_of(
        build_dir / "outrider", "check", *model_flags, "--device=cpu"
    )
