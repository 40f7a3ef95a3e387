"""Size files, which name a ``base_recipe`` and override some of its keys."""

import re

import pytest
from helpers import write_text

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import read_recipe_source
from sb_espnet_ext.errors import InputError

BASE = "kws/tenet12_espnet"
SIZE = f"""# A size for tests.

base_recipe: {BASE}
lr: 0.25
keywords: [yes, да]
espnet:
  optim_conf:
    lr: !ref <lr>
    eps: 0.5
  optim: sgd
"""


def read_recipe(source):
    return Recipe(source).apply_overrides(data_folder="data")


def list_comments(text):
    return re.findall(r"# .*", text.partition("\ntoolkit:")[2])


def test_a_size_changes_only_the_keys_that_it_names(tmp_path):
    recipe = read_recipe(write_text(tmp_path / "size.yaml", SIZE))
    expected = read_recipe(BASE).apply_overrides(lr=0.25).load_values()
    expected["espnet"] |= {"optim_conf": {"lr": 0.25, "eps": 0.5}, "optim": "sgd"}
    assert recipe.load_values() | {"keywords": None} == expected
    assert recipe.get_strings("keywords") == ["yes", "да"]


def test_the_merged_text_has_the_sizes_header_and_the_bases_comments(tmp_path):
    text = read_recipe_source(write_text(tmp_path / "size.yaml", SIZE)).text
    assert text.startswith("# A size for tests.\n\ntoolkit: espnet\n")
    assert list_comments(text) == list_comments(read_recipe_source(BASE).text)
    assert re.search(r"^keywords: \[yes, да\]  # default: every word", text, re.MULTILINE)


def test_a_size_can_be_the_base_of_another(tmp_path):
    path = write_text(tmp_path / "size.yaml", "base_recipe: asr/tdnnf_small\nbottleneck: 8\n")
    expected = read_recipe("asr/tdnnf_small").apply_overrides(bottleneck=8)
    assert read_recipe(path).format_yaml() == expected.format_yaml()


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("  ", "    "),
        lambda text: text.replace("\n", "  # comment\n\n"),
        lambda text: f"---\n{text}...\n",
        lambda text: text.replace("[yes, да]", "\n- yes\n- да"),
        lambda text: text.replace(" sgd", " >-\n    sgd"),
        lambda text: (
            text.partition("espnet:\n")[0]
            + "espnet: {optim_conf: {lr: 0.25, eps: 0.5}, optim: sgd}"
        ),
        lambda text: re.sub(r"(?m)^(?=.)", "  ", text),
        lambda text: text.replace("0.25", "25e-2"),
        str.rstrip,
    ],
)
def test_the_formatting_of_a_size_changes_no_value(convert_text, tmp_path):
    texts = {"plain.yaml": SIZE, "converted.yaml": convert_text(SIZE)}
    plain, converted = (read_recipe(write_text(tmp_path / name, texts[name])) for name in texts)
    assert converted.load_values() == plain.load_values()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base_recipe: kws/tenet13", "base_recipe must name a shipped recipe, found 'kws/tenet13'"),
        ("base_recipe:", "base_recipe must name a shipped recipe, found ''"),
        (f"base_recipe: [{BASE}]", f"base_recipe must name a shipped recipe, found '[{BASE}]'"),
        (SIZE + "rate: 1", f"rate is not a key of {BASE}; to add keys, edit the file"),
        (SIZE + "  optimizer: sgd", f"optimizer is not a key of {BASE}"),
        (SIZE + "lr: 1", "line 11: the key lr is also on line 4"),
        (SIZE + "  optim: adam", "line 11: the key optim is also on line 10"),
        (f"base_recipe: {BASE}\nespnet: sgd", "line 2: expected lines of 'key: value' in espnet"),
        (SIZE + "[a, b]: 1", "line 11: expected a name as the key"),
        (
            SIZE + "seed: &a 1\nmax_epoch: *a",
            "line 12: a file with base_recipe cannot use the alias",
        ),
        (SIZE + "seed: '7'", "line 11: seed takes a number without quotes, found '7'"),
        (SIZE.replace("0.25", "0,25"), "line 4: lr takes a number without quotes, found '0,25'"),
        (SIZE + "seed: [1", "is not valid YAML"),
        ("- base_recipe", "expected lines of 'key: value'"),
    ],
)
def test_an_invalid_size_is_refused_by_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=rf"size\.yaml[,:] {re.escape(message)}"):
        read_recipe_source(write_text(tmp_path / "size.yaml", text))
