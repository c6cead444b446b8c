"""`--decontaminate` finds a copy however it is spelt, and reports it by the benchmark's own rows."""

import json
import random
import unicodedata
from pathlib import Path

import pytest

from dasktok.errors import InputError
from dasktok.sources.eval_sets import read_benchmarks
from dasktok.stages.tokenize.decontaminate import Patterns
from dasktok.stages.words import hashed_words, words_of
from tests.sources.reading import jsonl
from tests.support.jobs import write_jsonl

FRENCH = "Quelle difficulté l'élève a-t-il trouvée à la fin du problème numéro 12 posé cet été?"
KOREAN = "다음 중 가장 큰 수는 무엇인지 고르고 그 이유를 한 문장으로 쓰시오"
UNSPACED = {
    "Thai": "แม่ค้าซื้อส้มมาสามสิบผลแล้วขายไปสิบสองผลเธอจะเหลือส้มอยู่ทั้งหมดกี่ผล",
    "Lao": "ແມ່ຄ້າຊື້ໝາກກ້ຽງມາສາມສິບໜ່ວຍແລ້ວຂາຍໄປສິບສອງໜ່ວຍຈະເຫຼືອຈັກໜ່ວຍ",
    "Khmer": "អ្នកលក់ទិញក្រូចសាមសិបផ្លែហើយលក់អស់ដប់ពីរផ្លែតើនាងនៅសល់ក្រូចប៉ុន្មានផ្លែ",
    "Myanmar": "ဈေးသည်သည်လိမ္မော်သီးသုံးဆယ်ဝယ်ပြီးဆယ့်နှစ်လုံးရောင်းလိုက်လျှင်ဘယ်နှစ်လုံးကျန်မည်နည်း",
    "Han": "𠮷田买了三十个橘子卖掉十二个还剩几个",
}
CODE = 'def add(first, second):\n\t"""Return the\nsum of\nboth numbers,\nrounded to\nthe nearest\nwhole."""'


def is_found(item, text):
    return bool(Patterns([["An unrelated item."], [item]]).found_in(["nothing é", text, ""]))


@pytest.mark.parametrize(
    ("item", "copy"),
    [
        (FRENCH, unicodedata.normalize("NFD", FRENCH)),
        (KOREAN, unicodedata.normalize("NFD", KOREAN)),
        (FRENCH, FRENCH.replace("ffi", "ﬃ").replace("fi", "ﬁ")),
        (FRENCH, FRENCH.replace("12", "１²").replace("la", "𝐥𝐚")),
        ("ガラスのコップはいくつありますか", "ｶﾞﾗｽのｺｯﾌﾟはいくつありますか"),
    ],
)
def test_every_spelling_of_a_text_is_a_copy(item, copy):
    assert item != copy and is_found(item, f"Q: {copy} A:") and is_found(copy, item)


@pytest.mark.parametrize("item", UNSPACED.values(), ids=UNSPACED)
def test_a_script_with_no_spaces_is_compared_by_its_letters(item):
    assert is_found(item, f"{item[-9:]}{item}{item[:9]}") and is_found(item, "\u200b".join(words_of(item)))
    assert not is_found(item, "".join(words_of(item)[:12]))


def test_three_sounds_count_as_a_word():
    letters = words_of(UNSPACED["Thai"])
    assert [is_found("".join(letters), "".join(letters[3 : 3 + count])) for count in (38, 39)] == [False, True]
    assert Patterns([["".join(letters[:count])] for count in (23, 24)]).is_too_short.tolist() == [True, False]


def test_the_hashes_are_those_of_the_readable_words():
    chance = random.Random(0)
    alphabet = "aeZ1 .’\0\1\u00a0\u0301\u0323\u0338=ﬁ™½東かｶﾞ\u3099กำ่๑\u1100\u1161\u11a8가\ud800"
    texts = ["".join(chance.choices(alphabet, k=chance.randrange(7))) for _ in range(5000)]
    hashes, bounds = hashed_words(texts)
    words = [words_of(text) for text in texts]
    assert list(map(len, words)) == (bounds[1:] - bounds[:-1]).tolist()
    pairs = set(zip((word for own in words for word in own), hashes.tolist(), strict=True))
    assert len(pairs) == len(dict(pairs)) == len(set(hashes.tolist()))


def test_a_conversation_is_compared_by_its_own_values(tokenize):
    def calling(arguments):
        return {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}

    question, answer = {"role": "user", "content": "Save it."}, {"role": "assistant", "content": "Done."}
    holding = [
        calling({"code": CODE}),
        calling(json.dumps({"code": CODE})),
        calling({"files": [json.dumps({"note": FRENCH})]}),
        {"role": "assistant", "content": f"<tool_call>{json.dumps({'code': CODE})}</tool_call>"},
        {"role": "assistant", "content": "See.", "reasoning_content": CODE},
    ]
    write_jsonl("chats.jsonl", [{"messages": [question, each]} for each in [*holding, answer]])
    Path("chat.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.reasoning_content }}{{ m.content }}"
        "{{ m.tool_calls | tojson if m.tool_calls }}<eod>{% endfor %}{{ 'assistant: ' if add_generation_prompt }}"
    )
    options = {"chat": True, "chat_template": "chat.jinja", "append_eod": False}
    data = tokenize("chats.jsonl", decontaminate=write_jsonl("exam.jsonl", [CODE, FRENCH]), **options)
    assert [data.source(n).row for n in range(len(data))] == [len(holding)]


def test_the_report_counts_rows_and_names_the_one_that_was_copied(tokenize):
    lead = "Read the question below with care and then answer it with one letter and nothing else."
    questions = ["Too short?", f"{lead} {KOREAN}", f"{lead} {FRENCH}", CODE]
    rows = [{"task_id": f"q{n}", "question": each, "choices": ["a", "b"]} for n, each in enumerate(questions)]
    write_jsonl("in.jsonl", [{"text": text, "key": f"d{n}"} for n, text in enumerate(["clean", questions[2], CODE])])
    data = tokenize("in.jsonl", decontaminate=write_jsonl("exam.jsonl", [{"task_id": 7}, *rows]), id_column="key")
    (report,) = data.manifest["benchmarks"]
    assert (report["items"], report["items_too_short"], list(report["found"])) == (4, 1, [2, 3, 4])
    dropped = map(json.loads, Path("out/data.dropped.jsonl").read_text().splitlines())
    keys = ("row", "id", "benchmark_row", "benchmark_id")
    assert [tuple(map(each.get, keys)) for each in dropped] == [(1, "d1", 3, "q2"), (2, "d2", 4, "q3")]


def test_a_hub_benchmark_with_no_test_split_is_refused_until_one_is_named(hub, call):
    hub.publish("tests/exam", {"train.jsonl": jsonl("taught"), "validation.jsonl": jsonl("asked")})
    with pytest.raises(InputError, match=r"no split 'test'.*tests/exam:SPLIT: train, validation"):
        call(read_benchmarks, ["tests/exam"], (), None)
    for name in ("tests/exam:validation", "tests/exam:default:validation"):
        assert call(read_benchmarks, [name], (), None)[0].items == [["asked"]]
    hub.publish("tests/exam-2", {"train.jsonl": jsonl("taught"), "test.jsonl": jsonl("tested")})
    assert call(read_benchmarks, ["tests/exam-2"], (), None)[0].items == [["tested"]]
