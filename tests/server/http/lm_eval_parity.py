"""Runs a multiple-choice task of lm-evaluation-harness against the server and against Transformers.

The harness needs some fifty packages that no test does, so this is a script:

    pip install 'lm-eval[api]==0.4.13' accelerate
    python -m tests.server.http.lm_eval_parity [MODEL]

It exits with 1 unless both choose the same answer to every question.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
from lm_eval import simple_evaluate

from bench.paths import BUILD_DIR
from bench.server import serve

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Kenya": "Nairobi",
    "Peru": "Lima",
    "Iceland": "Reykjavík",
    "Mongolia": "Ulaanbaatar",
    "Burkina Faso": "Ouagadougou",
    "Slovenia": "Ljubljana",
    "Suriname": "Paramaribo",
    "Laos": "Vientiane",
}


def questions() -> list[dict]:
    """A small model gets most capitals and few sums, so some answers are close calls."""
    rng = random.Random(1)
    made = []
    for country, capital in CAPITALS.items():
        wrong = rng.sample([city for city in CAPITALS.values() if city != capital], 3)
        made.append((f"What is the capital of {country}?", capital, wrong))
    for _ in range(30):
        a, b = rng.randrange(10, 60), rng.randrange(10, 60)
        wrong = [str(a + b + miss) for miss in rng.sample([-10, -2, -1, 1, 2, 10], 3)]
        made.append((f"What is {a} plus {b}?", str(a + b), wrong))
    shuffled = [(text, right, rng.sample([right, *wrong], 4)) for text, right, wrong in made]
    return [{"question": q, "choices": c, "answer": c.index(right)} for q, right, c in shuffled]


def scores(file: Path, kind: str, **arguments: object) -> np.ndarray:
    """The log likelihood of each choice of each question, and whether it is the greedy text."""
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(file)}, "cache_dir": str(file.parent)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    device = "cpu" if kind == "hf" else None
    report = simple_evaluate(
        kind, arguments, [task], batch_size=8, device=device, bootstrap_iters=0
    )
    print(f"{kind}: accuracy {report['results']['local']['acc,none']:.3f}")
    samples = sorted(report["samples"]["local"], key=lambda sample: sample["doc_id"])
    return np.array([sample["filtered_resps"] for sample in samples], dtype=float)


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> int:
    flags = ["--model", model, "--device", "cpu", "--dtype", "float32", "--max-model-len", 256]
    with tempfile.TemporaryDirectory() as folder, serve(BUILD_DIR, flags) as server:
        file = Path(folder) / "questions.jsonl"
        file.write_text("\n".join(map(json.dumps, questions())))
        url = f"{server.http_url}/v1/completions"
        ours = scores(file, "local-completions", model=model, base_url=url)
        theirs = scores(file, "hf", pretrained=model, dtype="float32")
    same = ours[..., 0].argmax(1) == theirs[..., 0].argmax(1)
    same &= (ours[..., 1] == theirs[..., 1]).all(1)
    print(f"the same answer to {same.sum()} of {len(same)} questions")
    print(f"log likelihoods differ by at most {np.abs(ours - theirs)[..., 0].max():.1e}")
    return 0 if same.all() else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
