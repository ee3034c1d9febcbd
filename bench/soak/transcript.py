"""What a client has received, whatever the protocol and however it was cut into parts."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Protocol

TIMEOUT_S = 300  # a call that takes longer has hung


@dataclass
class Choice:
    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)  # an entry for each token
    finish_reason: str | None = None

    def begins(self, whole: "Choice") -> bool:
        if self.finish_reason is not None:
            return self == whole
        return (
            whole.text.startswith(self.text)
            and whole.token_ids[: len(self.token_ids)] == self.token_ids
            and whole.logprobs[: len(self.logprobs)] == self.logprobs
        )


@dataclass(frozen=True)
class Refusal:
    status: str  # "INVALID_ARGUMENT" or "400", say
    message: str


@dataclass
class Transcript:
    choices: defaultdict[int, Choice] = field(default_factory=lambda: defaultdict(Choice))
    usage: tuple[int, int] | None = None  # the tokens of the prompt and of the reply
    refusal: Refusal | None = None

    def begins(self, whole: "Transcript") -> bool:
        return (
            self.refusal in (None, whole.refusal)
            and self.usage in (None, whole.usage)
            and self.choices.keys() <= whole.choices.keys()
            and all(choice.begins(whole.choices[index]) for index, choice in self.choices.items())
        )


class Call(Protocol):
    """A request that has been sent."""

    transcript: Transcript

    def read_part(self) -> bool:
        """Adds to the transcript, and says whether more may follow."""

    def close(self) -> None:
        """Cancels the request, unless it is over."""


def read_to_the_end(call: Call) -> Transcript:
    while call.read_part():
        pass
    return call.transcript
