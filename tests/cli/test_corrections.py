import csv
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cvr_llm.classification.corrections import tables as correction_tables
from cvr_llm.classification.labels import get_label_key, validate_labels
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.graphs.recognition import graph
from cvr_llm.storage import corrections, tables
from cvr_llm.storage.corrections import Correction
from tests.helpers import COLOURS, get_sample_path, write_class_directories, write_solid_image

NONE_OF_THESE = "none of these"
RED, BLUE = "photos/red/red-0.png", "photos/blue/blue-0.png"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "photos", images_per_class=3)


@pytest.fixture
def add_table(cvr):
    def write_and_add(text, *flags, encoding="utf-8"):
        Path("fixes.csv").write_bytes(text.encode(encoding))
        return cvr("corrections", "add", "fixes.csv", *flags)

    return write_and_add


def classify(labels=COLOURS, path="photos", field="label", **settings):
    inputs = {"paths": [path], "labels": list(labels)}
    rows = graph.invoke(inputs, context=ClassificationSettings(**settings))["predictions"]
    return {Path(row["path"]).stem: row[field] for row in rows}


def list_corrections():
    return [
        (Path(correction.path).stem, *correction.labels)
        for correction in corrections.read_corrections()
    ]


def edit_table(table, **changes):
    rows = list(csv.DictReader(Path(table).read_text().splitlines()))
    with Path(table).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        for row in reversed(rows):
            writer.writerow(row | changes.get(Path(row["path"]).stem.replace("-", "_"), {}))


def test_correction_survives_rename_and_cache_clear(cvr, add_table, home):
    assert add_table(f"path,label\n{RED},Blue").out == "Added 1 correction.\n"
    Path(RED).rename("photos/moved.png")
    (home / "cache" / "converted").rename(home / "models")  # Other tests share them.
    assert cvr("cache", "--clear").status == 0
    (home / "models").rename(home / "cache" / "converted")
    assert classify()["moved"] == "blue"
    sources = classify(field="decided_by")
    assert (sources.pop("moved"), set(sources.values())) == ("correction", {"model"})
    assert classify(["red", "green"])["moved"] == "red"
    assert classify(corrections=False)["moved"] == "red"
    assert cvr("corrections", "remove", "photos/moved.png").out == "Removed 1 correction.\n"
    assert classify()["moved"] == "red"


def test_correction_affects_near_duplicates_with_same_list(add_table):
    labels = [*COLOURS, "k9"]
    write_solid_image(Path("later/red.png"), "red", 7)
    for name in ("cat", "rocket"):
        shutil.copy(get_sample_path(name), "later")
    unrelated_labels = ["k9", "red", "cat", "rocket", "piano"]
    expected = classify(labels, "later"), classify(unrelated_labels, "later", "confidence")
    add_table(f"path,label\n{RED},k9", "--labels", ",".join(labels))
    assert [name for name, label in classify(labels).items() if label == "k9"] == [
        f"red-{number}" for number in range(3)
    ]
    assert classify(labels, "later") == expected[0] | {"red": "k9"}
    assert classify(unrelated_labels, "later", "confidence") == expected[1]
    assert list(classify(labels, alone=True).values()).count("k9") == 1


def test_one_correction_per_label_list(add_table):
    add_table(f"path,label\n{RED},green", "--labels", "red,green,blue")
    add_table(f"path,label\n{RED},cold", "--labels", "warm,cold")
    assert "in place of 1" in add_table(f"path,label\n{RED},blue", "--labels", "red,green,blue").out
    assert (classify()["red-0"], classify(["warm", "cold"])["red-0"]) == ("blue", "cold")


def test_none_of_these_rejects_only_candidate_labels(add_table):
    add_table(f"path,label\n{BLUE},None of these", "--labels", "red,green")
    assert classify(["red", "green"])["blue-0"] == NONE_OF_THESE
    assert classify(["blue", "piano"], allow_none=True, field="decided_by")["blue-0"] == "model"
    add_table(f"path,label\n{RED},none of these")
    assert (classify()["red-0"], classify(allow_none=True)["red-0"]) == ("red", NONE_OF_THESE)


def test_eval_ignores_corrections(cvr, add_table):
    add_table(f"path,label\n{RED},blue")
    assert cvr("eval", "photos", "--set", "corrections=true", "--out", "run").status == 0
    results = json.loads(Path("run/metrics.json").read_text())["methods"]["auto"]["top1"]
    assert (results["value"], results["n"]) == (100, 9)


def test_viewer_skips_corrected_file(add_table, endpoint):
    add_table(f"path,label\n{RED},blue")
    assert classify(path=RED, method="viewer", viewer="openai:fake") == {"red-0": "blue"}
    assert classify(path=RED, escalate=1, viewer="openai:fake") == {"red-0": "blue"}
    assert endpoint.requests == []


def test_only_edited_or_confirmed_rows_are_stored(cvr):
    write_solid_image(Path("=1+1.png"), "blue", 9)
    Path("broken.png").touch()
    cvr("classify", ".", "--labels", "red,green,blue,-ish", "--out", "tables/rows.csv")
    changes = {"red_0": {"label": "'-ish"}, "green_1": {"decided_by": "Ann"}}
    edit_table("tables/rows.csv", **changes, **{"'=1+1": {"label": "red"}, "blue_2": {"label": ""}})
    result = cvr("corrections", "add", "tables/rows.csv")
    assert (result.status, "Skipped 7 rows" in result.err) == (0, True)
    assert sorted(list_corrections()) == [("=1+1", "red"), ("green-1", "green"), ("red-0", "-ish")]
    assert set(corrections.read_corrections()[0].candidate_labels) == {*COLOURS, "-ish"}


def test_edited_tag_table_adds_and_removes_tags(cvr):
    labels = [*COLOURS, "label"]
    flags = ("--labels", ",".join(labels), "--tags", "--no-detector", "--threshold", 1e-6)
    cvr("classify", "photos", *flags, "--out", "rows.csv")
    edit_table("rows.csv", red_0={"tags": "blue, green"}, blue_0={"tags": ""})
    assert cvr("corrections", "add", "rows.csv").out == "Added 2 corrections.\n"
    results = classify(labels, field="tags", tags=True, detector=False)
    assert (sorted(results["red-0"]), results["blue-0"]) == (["blue", "green"], [])
    assert classify()["red-0"] == "red"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"My fixes\r\n\r\nLabel;Note;File name\r\n café ;a, b;{RED}\r\n;;\r\n", "cp1252"),
        (f"PATH,Label,Original\n{RED},café,red\n{BLUE},Blue,blue", "utf-8"),
        (f"path\tlabel\n{RED}\tcafé\npath\tlabel\n{BLUE}\t\n", "utf-16"),
        ('sep=,\n"path","label"\n"photos\\red\\red-0.png","café"', "utf-8-sig"),
    ],
)
def test_spreadsheet_dialects_and_encodings(add_table, text, encoding):
    assert (add_table(text, encoding=encoding).status, list_corrections()) == (
        0,
        [("red-0", "café")],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{RED},blue", "no header"),
        (f"path,label,label\n{RED},blue,red", "two columns"),
        (f"path,label\n{BLUE},red\n{RED},dark,blue", "line 3"),
        (f'path,label\n{BLUE},red\n{RED},"blue', "quotes"),
        (f"path,label\n{RED},red\n./{RED},blue", "lines 2 and 3"),
        (f"path,label\n{BLUE},red\n{RED},bleu", '"bleu" is not a label'),
    ],
)
def test_invalid_table_stores_nothing(add_table, text, message):
    result = add_table(text, "--labels", "red,blue")
    assert (result.status, message in result.err, list_corrections()) == (2, True, [])


def test_relative_path_resolution(cvr):
    write_solid_image(Path("red/red-1.png"), "pink")
    rows = ["path,label", "red/red-0.png,a", f"{BLUE},b", "red/red-1.png,c", "lost.png,d"]
    Path("photos/fixes.csv").write_text("\n".join(rows))
    result = cvr("corrections", "add", "photos/fixes.csv")
    assert (result.status, list_corrections()) == (1, [("red-0", "a"), ("blue-0", "b")])
    assert ["two files" in result.err, "no such file" in result.err] == [True, True]


@pytest.mark.parametrize("name", ["all.csv", "all.jsonl", "all.parquet"])
def test_export_restores_corrections_of_deleted_files(cvr, add_table, name):
    add_table(f"path,label\n{RED},none of these\n{BLUE},=red", "--labels", '=red,"a, b"')
    add_table(f'path,tags\n{RED},"x, y"\n{BLUE},')
    expected = corrections.read_corrections()
    assert "x, y" in cvr("corrections", "list").out
    cvr("corrections", "export", "--out", name)
    shutil.rmtree("photos")
    assert cvr("corrections", "remove", "photos").out == "Removed 4 corrections.\n"
    cvr("corrections", "export", "--out", name)
    cvr("corrections", "add", name.replace(".", " (replaced)."))
    assert corrections.read_corrections() == expected


label_strategy = st.text(st.characters(exclude_categories=("C",)), min_size=1, max_size=8).filter(
    get_label_key
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        label_strategy | st.sampled_from(["'-a", '"', "=,"]), min_size=1, unique_by=get_label_key
    )
)
def test_export_round_trip_any_labels(labels):
    candidates = tuple(validate_labels(labels))
    expected = [
        Correction("a" * 64, "x", candidates[:1], candidates),
        Correction("b" * 64, "y", candidates, (), True),
    ]
    Path("t.csv").unlink(missing_ok=True)
    rows = map(correction_tables.build_export_row, expected)
    tables.write_table(Path("t.csv"), rows, correction_tables.ExportRow)
    corrections.replace_corrections(corrections.read_corrections(), [])
    results = correction_tables.import_table(Path("t.csv")).added
    assert [(correction.labels, correction.candidate_labels) for correction in results] == [
        (correction.labels, correction.candidate_labels) for correction in expected
    ]


def list_tree():
    return sorted(path.relative_to("sorted").as_posix() for path in Path("sorted").glob("*/*"))


def test_same_named_files_swap_directories(cvr):
    write_solid_image(Path("two/a/x.png"), "red"), write_solid_image(Path("two/b/x.png"), "blue")
    arguments = ("classify", "two", "--labels", "red,blue", "--sort-into", "sorted")
    cvr(*arguments)
    Path("sorted/red/x.png").rename("x.png")
    Path("sorted/blue/x.png").rename("sorted/red/x.png")
    Path("x.png").rename("sorted/blue/x.png")
    assert cvr("corrections", "add", "sorted").out.endswith("Added 2 corrections.\n")
    cvr(*arguments)
    assert list_tree() == ["blue/x.png", "red/x.png"]
    assert Path("sorted/blue/x.png").read_bytes() == Path("two/a/x.png").read_bytes()


def sort_photos(cvr, labels, *flags):
    return cvr("classify", "photos", "--labels", labels, "--sort-into", "sorted", *flags)


def move_sorted_file(old_path, new_path):
    Path("sorted", new_path).parent.mkdir(exist_ok=True)
    Path("sorted", old_path).rename(Path("sorted", new_path))


def test_move_uses_label_list_of_sort(cvr, add_table):
    add_table(f"path,label\n{RED},cold", "--labels", "warm,cold")
    sort_photos(cvr, "red,green,blue")
    move_sorted_file("red/red-0.png", "green/red-0.png")
    move_sorted_file("blue/blue-0.png", f"{NONE_OF_THESE}/blue-0.png")
    cvr("corrections", "add", "sorted")
    sort_photos(cvr, "warm,cold")
    assert {name.split("/")[0] for name in list_tree()} <= {"warm", "cold"}
    assert sorted(list_corrections()) == [("blue-0",), ("red-0", "cold"), ("red-0", "green")]
    assert (classify()["red-0"], classify()["blue-0"]) == ("green", NONE_OF_THESE)


def test_move_in_directory_sorted_by_tags(cvr, add_table):
    add_table(f'path,tags\n{RED},"red, green"')
    flags = ("--labels", "red,green,blue", "--tags", "--no-detector", "--sort-into", "sorted")
    cvr("classify", RED, *flags)
    move_sorted_file("green/red-0.png", "blue/red-0.png")
    cvr("corrections", "add", "sorted")
    cvr("classify", RED, *flags)
    assert list_tree() == ["blue/red-0.png", "red/red-0.png"]


def test_move_symlink_after_target_edit(cvr):
    sort_photos(cvr, "red,green,blue", "--link")
    write_solid_image(Path(RED), "red", 9)
    sort_photos(cvr, "red,green,blue", "--link")
    move_sorted_file("red/red-0.png", "green/red-0.png")
    sort_photos(cvr, "red,green,blue", "--link")
    assert [name for name in list_tree() if "red-0" in name] == ["green/red-0.png"]


def test_export_round_trip_after_two_moves(cvr):
    sort_photos(cvr, "red,green,blue")
    for old_name, new_name in [("red", "later"), ("later", "rubbish")]:
        move_sorted_file(f"{old_name}/red-0.png", f"{new_name}/red-0.png")
        cvr("corrections", "add", "sorted", "--labels", "later,rubbish")
    cvr("corrections", "export", "--out", "all.csv")
    assert (cvr("corrections", "add", "all.csv").status, list_corrections()) == (
        0,
        [("red-0", "rubbish")],
    )


@pytest.mark.parametrize("step", [1, -1])
def test_lists_sharing_one_label_keep_separate_corrections(add_table, step):
    decisions = [("other", "cat,dog,other"), ("cold", "warm,cold,other")]
    for label, label_list in decisions[::step]:
        add_table(f"path,label\n{RED},{label}", "--labels", label_list)
    assert len(list_corrections()) == 2
    assert [classify(label_list.split(","))["red-0"] for _, label_list in decisions] == [
        "other",
        "cold",
    ]


def test_irrelevant_corrections_do_not_displace_external_ones(add_table):
    labels = (*COLOURS, "k9")
    add_table(f"path,label\n{RED},k9", "--labels", ",".join(labels))
    corrections.replace_corrections(
        [], [Correction(str(n), "", ("rubbish",), labels) for n in range(300)]
    )
    (
        write_solid_image(Path("later/red.png"), "red", 7),
        write_solid_image(Path("later/blue.png"), "blue", 7),
    )
    shutil.copy(get_sample_path("cat"), "later")
    assert classify(labels, "later")["red"] == "k9"


def test_tags_named_like_output_columns(cvr):
    flags = ("--labels", "top,scores,Path,Tags", "--tags", "--no-detector", "--threshold", 1)
    cvr("classify", "photos", *flags, "--out", "rows.csv")
    edit_table("rows.csv", red_0={"tags": "top"})
    assert (cvr("corrections", "add", "rows.csv").status, list_corrections()) == (
        0,
        [("red-0", "top")],
    )
    assert corrections.read_corrections()[0].candidate_labels == ("top", "scores", "Path", "Tags")


def test_extra_columns_are_ignored(add_table):
    assert (add_table(f"path,label,top,scores\n{RED},a,10,3").status, list_corrections()) == (
        0,
        [("red-0", "a")],
    )


def test_moments_table_is_rejected(cvr):
    cvr("classify", "photos", "--labels", "red,blue", "--moments", "--out", "rows.csv")
    assert (cvr("corrections", "add", "rows.csv").status, list_corrections()) == (2, [])


def test_directory_rename_keeps_corrections(cvr, add_table):
    add_table(f"path,label\n{RED},blue", "--labels", "red,green,blue")
    sort_photos(cvr, "red,green,blue")
    Path("sorted/blue").rename("sorted/for Ann")
    cvr("corrections", "add", "sorted")
    assert ("red-0", "blue") in (expected := list_corrections())
    cvr("corrections", "export", "--out", "all.csv")
    cvr("corrections", "remove", "--all")
    cvr("corrections", "add", "all.csv")
    assert (list_corrections(), classify()["red-0"]) == (expected, "blue")
