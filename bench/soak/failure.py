"""How a check of the soak fails."""


class SoakFailure(Exception):
    pass


def expect(condition: object, failure: str) -> None:
    if not condition:
        raise SoakFailure(failure)
