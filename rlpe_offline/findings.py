"""What the product has to say about a log or a result, as records that a program can tell apart."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A sentence for the reader, and its kind, such as "endings" or "markov"."""

    kind: str
    text: str

    def __str__(self) -> str:
        return self.text
