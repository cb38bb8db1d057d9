import collections
import json

import pytest

from pacjax.environments import glue, leopard


def test_glue_is_read_by_column_name_and_without_quoting(real_data):
    archive = real_data / "glue" / "glue_subset.tar.gz"
    mrpc = glue(archive, "MRPC", "dev")
    assert len(mrpc.texts) == 408
    assert mrpc.texts[0][1].startswith('" The foodservice')
    assert collections.Counter(mrpc.labels) == {"1": 279, "0": 129}
    for task, rows, classes in [("SNLI", 48, 3), ("MNLI", 48, 3), ("QQP", 32, 2)]:
        texts, labels = glue(archive, task, "format_sample")
        assert (len(texts), len(set(labels))) == (rows, classes)
        assert not any("( (" in text for pair in texts for text in pair)


def test_leopard_names_its_empty_draw(real_data):
    archive = real_data / "leopard" / "leopard_json.tar.gz"
    with pytest.warns(UserWarning, match=r"disaster_train_0_16\.json holds no examples"):
        disaster = leopard(archive, "disaster")
    assert (len(disaster), len(disaster["eval"].texts)) == (31, 5430)
    assert disaster["train_0_16"] == ([], [])
    conll = leopard(archive, "conll")["train_0_4"]
    assert conll.texts[0][1] == "Downer"
    assert sorted(collections.Counter(conll.labels).values()) == [4] * 4


def test_unusable_lines_and_files_are_named(tmp_path):
    for name, content in {
        "SNLI/train.tsv": "sentence1\tsentence2\tlabel1\tlabel2\tgold_label\r\n"
        "a\u2028b\tc\tneutral\tneutral\r\nd\te\tneutral\tentailment\t-\r\nf\r\n",
        "RTE/test.tsv": "sentence1\tsentence2\na\tb\n",
        "airline/airline_eval.json": json.dumps([{"sentence1": "late"}]),
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content.encode())
    with pytest.warns(UserWarning, match="line 3, 4$"):
        assert glue(tmp_path / "SNLI", "SNLI") == ([("a\u2028b", "c")], ["neutral"])
    with pytest.raises(ValueError, match="no column 'label'"):
        glue(tmp_path, "RTE", "test")
    with pytest.raises(FileNotFoundError, match=r"it has 'test\.tsv'"):
        glue(tmp_path, "RTE")
    with pytest.raises(ValueError, match=r"airline_eval\.json is not a list of labelled texts"):
        leopard(tmp_path, "airline")
