"""Read the labels of a stock model from its label encoder or its SentencePiece tokenizer."""

from pathlib import Path

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.speechbrain.stock_files import StockFiles
from sb_espnet_ext.speechbrain.stock_layout import StockLayout
from sb_espnet_ext.speechbrain.stock_yaml import StockYaml

ENCODER_KEYS = ("label_encoder", "tokenizer")
BLANK_LABEL = "<blank>"
BLANK_KEYS = (
    ("decoding_function", "blank_id"),
    ("decoding_function", "blank"),
    ("test_beam_search", "blank_index"),
    ("blank_index",),
)


def read_labels(files: StockFiles, layout: StockLayout) -> dict[int, str]:
    """Return each label by its output row. For ``asr`` the blank is first, and labels are text."""
    task, hparams = layout.task, files.hparams
    if task == "speaker":
        return {}
    path, blank = _find_label_file(files), None
    if task == "asr" and _is_sentencepiece(hparams, path):
        labels = _read_pieces(path)
    else:
        labels, blank = _read_label_encoder(path)
        symbols = [label for label in labels.values() if not label.startswith("<")]
        if task == "asr" and " " not in symbols and any(len(label) > 1 for label in symbols):
            labels = {row: f" {label}" for row, label in labels.items()}  # words or phonemes
    if task != "asr":
        return labels
    blank = _find_blank_row(hparams, blank)
    if blank < 0:  # it counts from the last output, which may follow the last label
        arguments = hparams.get_children(layout.head[-1])
        size_node = arguments.get("n_neurons") or arguments.get("out_features")
        blank += hparams.load_value(size_node) or len(labels)
    return {blank: BLANK_LABEL} | {row: label for row, label in labels.items() if row != blank}


def _find_label_file(files: StockFiles) -> Path:
    for key in ENCODER_KEYS:
        if key in files.stored_nodes:
            return files.find_file(key)
    hparams = files.hparams
    directory = files.checkpoint.parent if files.checkpoint else hparams.path.parent
    # The name under which SpeechBrain's SentencePiece class stores its model.
    size, kind = (
        hparams.load_value(hparams.find_node(k)) for k in ("output_neurons", "token_type")
    )
    names = [f"{size}_{kind}.model", "label_encoder.txt", "label_encoder.ckpt", "tokenizer.ckpt"]
    candidates = [directory / name for name in names]
    if len(tokenizers := list(directory.glob("*.model"))) == 1:
        candidates += tokenizers
    if existing := next(filter(Path.is_file, candidates), None):
        return existing
    raise InputError(f"{directory}: has neither label_encoder.txt nor one SentencePiece model")


def _is_sentencepiece(hparams: StockYaml, path: Path) -> bool:
    tokenizer = hparams.find_node("tokenizer")
    return path.suffix == ".model" or (tokenizer is not None and "SentencePiece" in tokenizer.tag)


def _read_pieces(path: Path) -> dict[int, str]:
    from sentencepiece import SentencePieceProcessor

    try:
        tokenizer = SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path}: is not a SentencePiece model: {error}") from None

    def get_text(row: int) -> str:
        if tokenizer.is_unknown(row):
            return "<unk>"
        return "" if tokenizer.is_control(row) else tokenizer.id_to_piece(row).replace("▁", " ")

    return {row: get_text(row) for row in range(len(tokenizer))}


def _read_label_encoder(path: Path) -> tuple[dict[int, str], int | None]:
    """Return the labels by row, and the blank's row if the file has one."""
    from speechbrain.dataio.encoder import CTCTextEncoder

    try:
        encoder = CTCTextEncoder.from_saved(path)  # it evaluates only literals
    except (OSError, ValueError, SyntaxError, LookupError, TypeError) as error:
        raise InputError(f"{path}: is not a label encoder: {type(error).__name__}") from None
    labels = {row: str(label) for row, label in sorted(encoder.ind2lab.items())}
    return labels, encoder.lab2ind.get(getattr(encoder, "blank_label", BLANK_LABEL))


def _find_blank_row(hparams: StockYaml, encoded_row: int | None) -> int:
    nodes = (hparams.find_node(*keys) for keys in BLANK_KEYS)
    row = hparams.load_value(next(filter(None, nodes), None))
    if row is None:
        return encoded_row or 0
    if not isinstance(row, int):
        raise InputError(f"{hparams.path}: expected an integer as the blank's index, found {row!r}")
    return row
