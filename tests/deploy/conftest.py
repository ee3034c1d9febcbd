import pytest

from bench.tiny_models import TinyModel, write_draft, write_model
from tests.server.harness import CONTEXT_TOKENS


@pytest.fixture(scope="session")
def model_flags(tmp_path_factory: pytest.TempPathFactory, device: str) -> list[object]:
    """Flags for a tiny model, with a drafter that is right part of the time."""
    folder = tmp_path_factory.mktemp("deploy")
    target = write_model(folder / "target", TinyModel(max_positions=CONTEXT_TOKENS))
    return [
        *("--model", target, "--served-model-name", "tiny"),
        *("--device", device, "--cpu-threads", 1),
        *("--max-num-seqs", 4, "--kv-cache-tokens", CONTEXT_TOKENS),
        *("--speculative-config.model", write_draft(folder / "draft", target)),
        "--no-speculative-config.adaptive",
    ]
