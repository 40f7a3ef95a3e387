"""The output units of a recognizer: characters, SentencePiece subwords, or words."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import sentencepiece

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.training.cache import prepare_once

TOKEN_TYPES = ("char", "bpe", "word")
WORD_MARK = "▁"  # SentencePiece's, at the start of a word
RESERVED_WORDS = {"<blank>", "<unk>", "<sos/eos>"}  # ESPnet's own tokens

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tokenizer:
    """Splits text into ``labels``, which exclude the blank.

    Joined labels are text: a word, and a subword that begins one, starts with a space.
    """

    token_type: str
    labels: list[str]
    subword_model: bytes = b""  # SentencePiece's, for bpe

    def split_text(self, text: str) -> list[str]:
        """Return the tokens of ``text``. Those that training lacks are not in ``labels``."""
        if self.token_type == "bpe":
            pieces = self._processor.encode(text, out_type=str)
            return [piece.replace(WORD_MARK, " ") for piece in pieces]
        return [f" {word}" for word in text.split()] if self.token_type == "word" else list(text)

    def encode_text(self, text: str) -> list[int]:
        """Return indices from 1, since 0 is the blank. Unknown tokens are left out."""
        return [self._indices[token] for token in self.split_text(text) if token in self._indices]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels, 1)}

    @cached_property
    def _processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.subword_model)


def create_tokenizer(recipe: Recipe, train_texts: Sequence[str], cache: Path) -> Tokenizer:
    """Return the recipe's tokenizer for the training split. Subwords are cached in ``cache``."""
    token_type, model = _load_token_type(recipe), b""
    if token_type == "bpe":
        size = recipe.load_optional_value("vocabulary_size", 500)
        if not isinstance(size, int) or size < 1:
            raise InputError(f"vocabulary_size: expected a positive integer, found {size!r}")
        cache_key = "\n".join([str(size), *train_texts])
        model = bytes.fromhex(
            prepare_once(cache / "tokens", cache_key, lambda: _train_bpe(train_texts, size).hex())
        )
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces = map(processor.id_to_piece, range(1, len(processor)))  # 0 is the unknown piece
        labels = [piece.replace(WORD_MARK, " ") for piece in pieces]
    else:
        split_text = Tokenizer(token_type, []).split_text
        tokens = {token for text in train_texts for token in split_text(text)}
        labels = sorted(token for token in tokens if token.lstrip() not in RESERVED_WORDS)
    logger.info("%d tokens of type %s", len(labels), token_type)
    return Tokenizer(token_type, labels, model)


def _load_token_type(recipe: Recipe) -> str:
    if recipe.toolkit == "espnet":  # ESPnet follows its own block, which may set it directly
        settings = recipe.load_value("espnet")
        if settings.get("bpemodel"):
            raise InputError(
                f"{recipe.path}: remove bpemodel; token_type bpe trains its own on the train split"
            )
        token_type = settings.get("token_type", "char")
    else:
        token_type = recipe.load_optional_value("token_type", "char")
    if token_type not in TOKEN_TYPES:
        raise InputError(f"token_type: expected one of {TOKEN_TYPES}, found {token_type!r}")
    return str(token_type)


def _train_bpe(texts: Sequence[str], size: int) -> bytes:
    """Return a model of at most ``size`` pieces, or of the characters if they are more."""
    characters, model = set("".join(texts)) - {" ", WORD_MARK}, io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(size, len(characters) + 2),  # the word mark and the unknown piece
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",  # transcripts are scored as they are written
        max_sentence_length=2**20,  # bytes; a longer text would be skipped
        unk_piece="\x01",  # with the default, the text "<unk>" would lose its characters
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()
