"""A short agent: the model calls Python functions until it can answer.

scripts/run                # in another terminal
pip install openai
python examples/agent.py "What is 1234 times 5678?"
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel

MAX_TURNS = 5


class Multiply(BaseModel):
    """Multiplies two whole numbers."""

    a: int
    b: int


FUNCTIONS: dict[str, Callable[..., object]] = {"multiply": lambda a, b: a * b}
TOOLS = [pydantic_function_tool(Multiply, name="multiply")]  # strict, so the arguments are valid


def answer(client: OpenAI, question: str) -> str:
    model = client.models.list().data[0].id
    messages: list[Any] = [{"role": "user", "content": question}]
    for turn in range(MAX_TURNS):
        reply = client.chat.completions.create(
            model=model,
            messages=messages,
            tools=TOOLS,
            # A small model would rather guess than call.
            tool_choice="required" if turn == 0 else "auto",
            parallel_tool_calls=False,
            temperature=0,
            max_tokens=1024,
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        for call in message.tool_calls:
            assert call.type == "function"
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            print(f"{call.function.name}({call.function.arguments}) = {result}")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
    return f"No answer after {MAX_TURNS} turns."


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks an Outrider server, with tools.")
    parser.add_argument("question")
    parser.add_argument("--base-url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--api-key", default="unused")
    options = parser.parse_args()
    print(answer(OpenAI(base_url=options.base_url, api_key=options.api_key), options.question))


if __name__ == "__main__":
    main()
