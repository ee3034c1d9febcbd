"""Inside a plain range, a special token's spelling is text like any other."""

import random

import pytest
from tokenizers import AddedToken, Tokenizer
from tokenizers import normalizers as norm

from tests.server.text.byte_level import qwen, trained
from tests.server.text.corpus import random_strings
from tests.server.text.sentencepiece_style import llama2, mistral

# A template writes the first and users the second, so the reference is a tokenizer in which only
# the first is a token.
TEMPLATES = "<|turn|>"
USERS = "<|énd|>"


def rewriting() -> Tokenizer:
    tokenizer = trained()
    steps = [norm.Strip(), norm.NFKD(), norm.Lowercase(), norm.Replace(" ", "__")]
    tokenizer.normalizer = norm.Sequence(steps)
    return tokenizer


def request_of(*parts: tuple[str, bool]) -> dict:
    """Each part is a text, and whether it is plain."""
    text, plain = b"", []
    for part, is_plain in parts:
        if is_plain:
            plain.append([len(text), len(text) + len(part.encode())])
        text += part.encode()
    return {"text": text.decode(), "plain": plain}


@pytest.mark.parametrize("make", [qwen, llama2, mistral, rewriting])
@pytest.mark.parametrize("normalized", [False, True])
def test_ids_are_those_of_a_tokenizer_without_the_token(parity, make, normalized):
    reference = make()
    reference.add_special_tokens([AddedToken(TEMPLATES, normalized=normalized)])
    tokenizer = Tokenizer.from_str(reference.to_str())
    tokenizer.add_special_tokens([AddedToken(USERS, normalized=normalized)])
    rng = random.Random(4)
    texts = random_strings(300, seed=5, fragments=(USERS, f" {USERS}", "É", "ﬁ"))
    # Llama 2's normaliser makes the space before a token part of it, and that must not be plain.
    messages = [text.rstrip(" ") or "?" for text in texts]
    requests = [
        request_of(
            *(
                part
                for message in rng.choices(messages, k=3)
                for part in [(rng.choice([TEMPLATES, f" {TEMPLATES} th"]), False), (message, True)]
            )
        )
        for _ in range(300)
    ]

    def ids_by(encoder):
        return [encoder.encode(each["text"], add_special_tokens=False).ids for each in requests]

    assert ids_by(tokenizer) != ids_by(reference)
    assert parity.ours(parity.save(tokenizer), requests) == ids_by(reference)


@pytest.mark.parametrize("normalized", [False, True])
def test_one_plain_byte_is_enough(parity, normalized):
    tokenizer = qwen()
    as_text = tokenizer.encode(f"a{TEMPLATES}b").ids
    tokenizer.add_special_tokens([AddedToken(TEMPLATES, normalized=normalized)])
    as_token = tokenizer.encode(f"a{TEMPLATES}b").ids
    end = len(TEMPLATES) + 1
    ranges = [[[at, at + 1]] for at in range(1, end)] + [[[0, 1], [4, 4], [end, end + 1]]]
    requests = [{"text": f"a{TEMPLATES}b", "plain": plain} for plain in ranges]
    assert parity.ours(parity.save(tokenizer), requests) == [as_text] * len(TEMPLATES) + [as_token]


def test_an_added_token_that_is_not_special_is_still_found(parity):
    tokenizer = qwen()
    answers = parity.ours(parity.save(tokenizer), [request_of(("<think>", True))])
    assert answers == [[tokenizer.token_to_id("<think>")]]
