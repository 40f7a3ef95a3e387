import pytest
from espnet2.text.build_tokenizer import build_tokenizer
from helpers import create_recipe, write_audio

from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.asr.noise import read_training_noise, sample_noise_items
from sb_espnet_ext.tasks.asr.tokens import create_tokenizer

TEXTS = ["the cat sat", "the hat <unk> that", "", "ﬁve ② Ⅷ 猫 a => b", "that cat"] * 3


def create_test_tokenizer(directory, *options, name="asr/tdnnf", texts=TEXTS):
    return create_tokenizer(create_recipe(name, directory / "data", *options), texts, directory)


@pytest.mark.parametrize("token_type", ["char", "bpe", "word"])
@pytest.mark.parametrize("name", ["asr/tdnnf", "asr/tdnnf_espnet"])
def test_joined_labels_give_the_text_as_written(tmp_path, name, token_type):
    tokenizer = create_test_tokenizer(tmp_path, "--token_type", token_type, name=name)
    labels = ["<blank>", *tokenizer.labels]
    assert len(set(labels)) == len(labels)
    assert (" the" in labels) == (token_type != "char")
    assert ("at" in labels) == (token_type == "bpe")
    for text in TEXTS:
        expected = text.replace(" <unk>", "") if token_type == "word" else text
        assert "".join(labels[index] for index in tokenizer.encode_text(text)).strip() == expected
    assert tokenizer.encode_text("the Ω")[0] == tokenizer.encode_text("the")[0]


def test_subwords_are_those_of_espnets_tokenizer_and_are_reproducible(tmp_path):
    tokenizer = create_test_tokenizer(tmp_path / "first", "--vocabulary_size", 30)
    assert len(tokenizer.labels) + 1 == 30
    assert tokenizer == create_test_tokenizer(tmp_path / "second", "--vocabulary_size", 30)
    (tmp_path / "bpe.model").write_bytes(tokenizer.subword_model)
    pieces = build_tokenizer("bpe", tmp_path / "bpe.model").text2tokens(TEXTS[1])
    assert tokenizer.split_text(TEXTS[1]) == [piece.replace("▁", " ") for piece in pieces]


def test_an_alphabet_beyond_the_vocabulary_size_is_kept(tmp_path):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    assert set(create_test_tokenizer(tmp_path, texts=[text]).labels) == {" ", *text}


@pytest.mark.parametrize("options", [("--token_type", "phn"), ("--vocabulary_size", 0)])
def test_invalid_settings_are_refused(tmp_path, options):
    with pytest.raises(InputError, match=f"{options[0][2:]}: expected"):
        create_test_tokenizer(tmp_path, *options)


def test_noise_items_have_no_text_and_come_from_all_of_a_recording(tmp_path):
    write_audio(tmp_path / "noise/hum.wav", [0.1] * 80_000)
    recipe = create_recipe("asr/tdnnf", tmp_path / "data", "--noise_folder", tmp_path / "noise")
    train = [Utterance("speech", tmp_path, 0.5, "train", text="a")] * 2000
    items = sample_noise_items(recipe, read_training_noise(recipe), train)
    assert len({item.id for item in items}) == 40
    assert {(item.text, item.split, item.seconds) for item in items} == {("", "train", 0.5)}
    assert 8.5 < max(item.start for item in items) <= 9.5
    assert sample_noise_items(recipe, [], train) == []
