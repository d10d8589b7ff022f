import csv
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cvr_llm.classification import labels
from cvr_llm.errors import InputError

EXPECTED_LABELS = ["cat", "sea lion", "no"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffcat\r\n\r\n sea lion \r\nno"),
        ("a.txt", "cat, sea lion, no\n"),
        ("a.txt", "cat; sea lion; no"),
        ("a.txt", "cat\uff0csea lion\uff0cno"),
        ("a.txt", '"cat",\n"sea lion",\n"no"\n'),
        ("a.txt", "- cat\n- sea\u00a0lion\n- no\n"),
        ("a.txt", "1. cat\n2. sea lion\n3. no\n"),
        ("a.txt", json.dumps(EXPECTED_LABELS, indent=2)),
        ("a.txt", repr(dict(enumerate(EXPECTED_LABELS)))),
        ("a.json", json.dumps({"tags": EXPECTED_LABELS})),
        ("a.json", json.dumps({label: index for index, label in enumerate(EXPECTED_LABELS)})),
        ("a.csv", "name,label\nTom,cat\nSam,sea lion\nAl,no\n"),
        ("a.csv", "id,animal\n1,cat\n2,sea lion\n3,no\n"),
        ("a.csv", "cat\nsea lion\nno\n"),
        ("a.csv", "id;Label;note\n1;cat;x\n;;\n2;sea lion;y\n3;no;z\n"),
        ("a.csv", "My animals,\n\nid,name\n0,cat\n1,sea lion\n2,no\n"),
        ("a.CSV", 'sep=;\n"cat";"sea lion";"no"\n'),
        ("a.tsv", "0\tcat\n1\tsea lion\n2\tno\n"),
        ("a.json", json.dumps(EXPECTED_LABELS)),
        ("a.json", json.dumps({"labels": EXPECTED_LABELS})),
        ("a.json", json.dumps(dict(enumerate(EXPECTED_LABELS)))),
        ("a.json", json.dumps([{"id": 1, "name": label} for label in EXPECTED_LABELS])),
        ("a.yaml", "nc: 3\nnames:\n  0: cat\n  1: sea lion\n  2: no\n"),
    ],
)
def test_read_labels_formats(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    assert labels.validate_labels(labels.read_labels(tmp_path / name)) == EXPECTED_LABELS


@pytest.mark.parametrize(
    "lines",
    [
        ["tench, Tinca tinca", "7 up", "2012 Audi"],
        ["#cats", "#dogs", "sunset"],
        ["[unknown]", '12" record', "- minus"],
        ["Paris", "cat", "name"],
    ],
)
def test_read_labels_keeps_punctuation(tmp_path, lines):
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert labels.read_labels(tmp_path / "a.txt") == lines


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "1 person\n2 people\n3 or more\n", '"1 person" could be an index'),
        ("a.txt", "cat, dog\nowl, fox\n", '"cat, dog" could be one label or several'),
        ("a.txt", "Our zoo\n\ncat\ndog\n", '"Our zoo" could be a title'),
        ("a.txt", "Pets:\n- cat\n- dog\n", '"Pets:" could be a title'),
        ("a.txt", "label\nbottle\ncap\n", '"label" could be a title'),
        ("a.txt", "cat\n# of legs\ndog\n", '"# of legs" could be a title'),
        ("a.csv", "Animal\ncat\ndog\n", '"Animal" could be a header'),
        ("a.csv", "id,label\n", "only row could be a header"),
        ("a.csv", "cat,chat\ndog,chien\n", "several columns"),
        ("a.csv", "label\ncat\ntench, Tinca tinca\n", "several columns"),
        ("a.json", '{"pets": ["cat", "dog"]}', "no unambiguous label list"),
        ("a.json", '{"n01": "cat", "n02": "dog"}', "no unambiguous label list"),
    ],
)
def test_read_labels_rejects_ambiguous_file(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        labels.read_labels(tmp_path / name)


punctuated_labels = st.lists(
    st.text('aB1 ,;|"#-.:[\u732b\uff0c').map(lambda text: f"{text}x".strip()),
    min_size=1,
    max_size=6,
)


@given(punctuated_labels)
def test_split_labels_quoted_round_trip(expected):
    quoted = ('"' + label.replace('"', '""') + '"' for label in expected)
    assert labels.split_labels(", ".join(quoted)) == expected


@given(punctuated_labels, st.sampled_from(",;\t"))
def test_read_labels_table_round_trip(tmp_path_factory, expected, delimiter):
    path = tmp_path_factory.getbasetemp() / "a.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "label"), *enumerate(expected)])
    assert labels.read_labels(path) == expected


@given(st.lists(st.from_regex(r"[#\d]?[a-zA-Z]{1,3}( \w)?", fullmatch=True), min_size=1))
def test_read_labels_lines_round_trip(tmp_path_factory, expected):
    path = tmp_path_factory.getbasetemp() / "a.txt"
    path.write_text("\n".join(expected), encoding="utf-8")
    assert labels.read_labels(path) == expected


@pytest.mark.parametrize(
    ("label", "expected"),
    [("AnnualCrop", "Annual Crop"), ("night_stand", "night stand"), ("McDonald", "McDonald")],
)
def test_humanize_label(label, expected):
    assert labels.humanize_label(label) == expected
    assert labels.get_label_key(label) == labels.get_label_key(expected.upper())


def test_too_many_labels_or_missing_description():
    with pytest.raises(InputError, match="50,000"):
        labels.validate_labels(map(str, range(labels.MAX_LABELS + 1)))
    with pytest.raises(InputError, match='"dog"'):
        labels.get_label_descriptions(["cat", "dog"], {"Cat": ["A cat."], "dog": []})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.text('ab1 ,;\t\n\r"[]{}:-&*#'), st.sampled_from([".txt", ".csv", ".json", ".yaml"]))
def test_read_labels_raises_only_input_error(tmp_path, text, suffix):
    (path := tmp_path / f"a{suffix}").write_text(text)
    try:
        results = labels.validate_labels(labels.read_labels(path))
    except InputError as error:
        results = [str(error)]
    assert all(isinstance(label, str) and label.strip() for label in results)
