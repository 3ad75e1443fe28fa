"""Turning sentences into RoBERTa's token ids."""

import json
import re
from collections.abc import Iterable

import tokenizers

from mmc_jax.errors import InputError
from mmc_jax.models.referring.roberta import MAX_TOKEN_COUNT

START_ID, END_ID = 0, 2
MAX_SENTENCE_CHARACTERS = 20_000
_SPECIAL_TOKENS = ("<s>", "<pad>", "</s>", "<unk>")


class Tokenizer:
    def __init__(self, definition: str, source: object = "the tokenizer") -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(definition).compile()
        except Exception as error:  # The library has no error type of its own.
            raise InputError(
                f"{source} is not a valid tokenizer: {error}. Copy it again."
            ) from error
        self.vocabulary_size = self._tokenizer.get_vocab_size()

    def encode(self, sentence: str) -> list[int]:
        if not isinstance(sentence, str) or not sentence.strip():
            raise InputError(f"The sentence is {sentence!r}. Pass words that describe an object.")
        ids = []
        if len(sentence) <= MAX_SENTENCE_CHARACTERS:
            # Text such as "<pad>" stays text.
            ids = self._tokenizer.encode(
                sentence, add_special_tokens=False, encode_special_tokens=True
            ).ids
        if not 0 < len(ids) <= MAX_TOKEN_COUNT - 2:
            raise InputError(
                f"The sentence {sentence[:40]!r}... has more than {MAX_TOKEN_COUNT - 2} tokens. "
                "Shorten it."
            )
        return [START_ID, *ids, END_ID]


def create_word_tokenizer(sentences: Iterable[str]) -> str:
    """Returns the definition of a tokenizer of whole words, for a text encoder without weights."""
    words = sorted({word for sentence in sentences for word in re.findall(r"\w+", sentence)})
    vocabulary = {token: index for index, token in enumerate([*_SPECIAL_TOKENS, *words])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"}
    return json.dumps({"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}})
