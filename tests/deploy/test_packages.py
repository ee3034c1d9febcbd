"""`cmake --install` and `cpack`, from the existing build."""

import os
import re
from pathlib import Path

from bench.server import serve
from tests.deploy.plain_http import complete
from tests.support.programs import output_of, tool


def assert_serves(prefix: Path, build_dir: Path, model_flags: list) -> None:
    # The launcher wants the program and the API's descriptors side by side.
    (prefix / "bin/proto").symlink_to(build_dir / "proto")
    with serve(prefix / "bin", model_flags) as server:
        assert complete(server.http_address)["usage"]["completion_tokens"] == 8


def test_the_installed_server_works_after_being_moved(
    build_dir: Path, model_flags: list, tmp_path: Path
):
    staged = os.environ | {"DESTDIR": str(tmp_path)}
    output_of("cmake", "--install", build_dir, "--prefix", "/opt", env=staged)
    assert [path.name for path in tmp_path.iterdir()] == ["opt"]
    prefix = (tmp_path / "opt").rename(tmp_path / "moved")
    for name in (
        "share/outrider/configs/quickstart.json",
        "share/outrider/monitoring/grafana/dashboard.json",
        "share/outrider/proto/outrider/v1/generation.proto",
        "share/doc/outrider/docs/deployment.md",
        "share/doc/outrider/notices/xgrammar/NOTICE",
        "include/outrider/sampling/sampler.h",
    ):
        assert (prefix / name).is_file()
    assert_serves(prefix, build_dir, model_flags)


def test_the_debian_package_names_its_libraries_and_serves(
    build_dir: Path, model_flags: list, tmp_path: Path
):
    tool("dpkg-shlibdeps")
    output_of("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("outrider_*.deb")
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    for library in ("ca-certificates", "libgrpc++", "libcurl4", "libprometheus-cpp-core"):
        assert library in depends
    assert "-dev" not in depends

    root = tmp_path / "root"
    output_of("dpkg-deb", "--raw-extract", package, root)
    unit = (root / "usr/lib/systemd/system/outrider.service").read_text()
    program, config = re.search(r"ExecStart=/(\S+) serve --config /(\S+)", unit).groups()
    assert (root / program).is_file()
    assert (root / config).is_file()
    assert (root / "DEBIAN/conffiles").read_text().split() == [f"/{config}"]
    notices = root / "usr/share/doc/outrider/notices"
    for name, words in (
        ("xgrammar", "Apache License"),
        ("dlpack", "Apache License"),
        ("picojson", "POSSIBILITY OF SUCH DAMAGE"),
    ):
        assert words in (notices / name / "LICENSE").read_text()
    assert not (root / "usr/include").exists()
    assert_serves(root / "usr", build_dir, model_flags)
