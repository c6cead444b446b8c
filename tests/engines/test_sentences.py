import random

import pytest

import dasktok
from dasktok.engines import Splitter
from dasktok.engines.sentences import _function
from dasktok.options import TextOptions
from tests.support.jobs import EOD, GPT2, WORDS, write_jsonl

TEXT = "The tide is low.  Mr. Gray waits!\n\nWill it turn?\n"


def splitter(**options):
    return Splitter.of(TextOptions(**options))


def test_whitespace_goes_to_the_next_sentence_or_stays_on_the_last():
    assert splitter().split([TEXT]) == [["The tide is low.", "  Mr. Gray waits!", "\n\nWill it turn?\n"]]
    assert splitter(keep_newlines=True).split([TEXT]) == [
        ["The tide is low.  ", "Mr. Gray waits!\n\n", "Will it turn?\n"]
    ]


@pytest.mark.parametrize("keep_newlines", [False, True])
def test_no_character_is_lost(keep_newlines):
    chance, parts = (
        random.Random(0),
        [*WORDS, " ", ". ", "! ", "。", "\n\n", '"', "(", ")", "A", "\r\n", "\0", "\u2028", "..."],
    )
    texts = ["".join(chance.choices(parts, k=chance.choice([0, 1, 5, 60, 9000]))) for _ in range(200)]
    split = splitter(keep_newlines=keep_newlines).split(texts)
    assert ["".join(sentences) for sentences in split] == texts
    assert sum(map(len, split)) > 1000


@pytest.fixture
def punkt_model(tmp_path, monkeypatch):
    """NLTK's own models are a download, so this trains a small one."""
    import nltk
    from nltk.tokenize import punkt

    parameters = punkt.PunktTrainer(TEXT * 5).get_params()
    parameters.abbrev_types = {"mr"}
    (folder := tmp_path / "nltk/tokenizers/punkt_tab/english").mkdir(parents=True)
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk")])
    punkt.save_punkt_params(parameters, str(folder))
    _function.cache_clear()


def test_punkt_drops_the_whitespace_as_in_megatron_unless_asked(punkt_model):
    plain, keeping = (splitter(sentence_splitter="punkt", lang="en", keep_newlines=keep) for keep in (False, True))
    assert plain.split([TEXT]) == [["The tide is low.", "Mr. Gray waits!", "Will it turn?"]]
    assert keeping.split([TEXT])[0][:2] == ["The tide is low.  ", "Mr. Gray waits!\n\n"]
    with pytest.raises(dasktok.UsageError, match="punkt_tab"):
        splitter(sentence_splitter="punkt", lang="german")


def test_a_misspelt_language_gets_a_suggestion():
    with pytest.raises(dasktok.UsageError, match="Did you mean german"):
        splitter(lang="germann")


def test_a_job_writes_a_sequence_for_each_sentence(tokenize, reference, tmp_path):
    from dasktok.formats import FORMATS

    data = tokenize(write_jsonl("in.jsonl", [TEXT, "", "One."]), tokenizer=GPT2, split_sentences=True)
    index = FORMATS["megatron"].open_index(f"{tmp_path}/out/data_text_sentence")
    sentences = [reference(text).input_ids for text in splitter().split([TEXT])[0]]
    assert index.sequence_bounds(0, 3).tolist() == [0, 3, 3, 4]
    assert index.lengths(0, 2).tolist() == [len(ids) for ids in sentences[:2]]
    assert data[0].tolist() == [*sentences[0], *sentences[1], *sentences[2], EOD]
    assert data.manifest["sentence_splitter"].startswith("sentencex ")
    assert dasktok.verify("out/data", against_source=True).problems == []
