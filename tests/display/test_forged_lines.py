"""A name, an id or a text that holds a line break cannot pass for a line of dasktok's own."""

from pathlib import Path

import pytest

import dasktok
from dasktok.dataset.inspect.examples import Example, Passage
from tests.support.jobs import write_jsonl


@pytest.mark.parametrize("line_break", ["\n", "\r", "\u2028"])
def test_no_view_and_no_log_has_a_forged_line(tokenize, capsys, line_break):
    odd = f"a{line_break}forged"

    def telling(row):
        dasktok.log.warning("saw %s", row["id"])
        return row["text"]

    source = write_jsonl(f"{odd}.jsonl", [{"text": "some words", "id": odd}])
    data = tokenize(source, id_column="id", transform=telling, log_dir="logs")
    example = Example(0, 0, 0, [1], odd, None, 0, [Passage(0, 1, odd, 0, odd, 0, odd)])
    views = [str(dasktok.show(data, doc=0)), str(dasktok.find(data, "words")), str(example), capsys.readouterr().err]
    for view in (*views, "".join(path.read_text() for path in Path("logs").iterdir())):
        assert "forged" in view and not [line for line in view.splitlines() if line.lstrip().startswith("forged")]
