"""XMP sidecars. exiftool and exiv2 are test peers: tests that need them skip without them."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cvr_llm.storage import file_hashes
from cvr_llm.storage.xmp import fields
from cvr_llm.storage.xmp.packet import XmpPacket
from cvr_llm.storage.xmp.sidecars import SidecarWriter
from tests.helpers import write_solid_image

requires_peers = pytest.mark.skipif(
    not (shutil.which("exiftool") and shutil.which("exiv2")), reason="needs exiftool and exiv2"
)
KEYWORD_TAGS = ("XMP-dc:Subject", "XMP-lr:HierarchicalSubject", "XMP-digiKam:TagsList")
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"


def build_sidecar(body="", attributes=""):
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}">'
        '<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/"'
        f' xmlns:lr="http://ns.adobe.com/lightroom/1.0/" {attributes}>{body}'
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    )


def build_bag(name, *items):
    return f"<{name}><rdf:Bag>{''.join(f'<rdf:li>{x}</rdf:li>' for x in items)}</rdf:Bag></{name}>"


def update_files(*paths, **values):
    writer = SidecarWriter()
    for path in paths:
        writer.update_file(str(path), file_hashes.hash_file(path), **values)
    return writer


def read_values(path, field=fields.SUBJECT):
    return XmpPacket(path.read_bytes()).get_values(field)


def run_tool(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, encoding="utf-8").stdout


def read_with_exiftool(*paths):
    """Return each file's tags and warnings, with every value as a list."""
    output = run_tool("exiftool", "-j", "-G1", "-a", "-struct", "-XMP:all", "-Warning", *paths)
    return [
        {tag: value if isinstance(value, list) else [value] for tag, value in tags.items()}
        for tags in json.loads(output, parse_int=str, parse_float=str)
        if tags.pop("SourceFile")
    ]


def read_with_exiv2(path):
    """Return the printed properties, other than the keywords, the caption and the record."""
    lines = run_tool("exiv2", "-PXkv", path).splitlines()
    edited_keys = ("dc.subject", "lr.hier", "digiKam.TagsList", "dc.description", "cvr.Generated")
    return {line for line in lines if not line.removeprefix("Xmp.").startswith(edited_keys)}


@pytest.fixture
def image(tmp_path):
    return Path(write_solid_image(tmp_path / "a.jpg"))


@pytest.fixture
def sidecar(image):
    return image.with_name("a.jpg.xmp")


@requires_peers
def test_exiftool_reads_new_sidecar(image, sidecar):
    content = image.read_bytes()
    update_files(image, keywords=["AC/DC", "a|b", "<猫> & \x1b"], caption="Two\nlines")
    (tags,) = read_with_exiftool(sidecar)
    assert [tags[tag] for tag in KEYWORD_TAGS] == [
        ["AC/DC", "a|b", "<猫> & \ufffd"],
        ["AC/DC", "a\N{DIVIDES}b", "<猫> & \ufffd"],
        ["AC\N{DIVISION SLASH}DC", "a|b", "<猫> & \ufffd"],
    ]
    assert (tags["XMP-dc:Description"], image.read_bytes()) == (["Two lines"], content)


NAMES = st.sampled_from(["cat", "Cat", "dog", "Zoë", "R&D <1>", "猫", "l'été", "New York"])


@requires_peers
@pytest.mark.parametrize("tool", ["exiftool", "exiv2"])
@settings(max_examples=6)
@given(
    hierarchies=st.lists(st.lists(NAMES, min_size=1, max_size=3), max_size=3, unique_by=tuple),
    field_indices=st.sets(st.integers(0, 2), min_size=1),
    rating=st.integers(-1, 5),
    caption=st.none() | NAMES,
    runs=st.tuples(st.lists(NAMES, max_size=3), st.lists(NAMES, min_size=1, max_size=3)),
)
def test_peer_sidecar_loses_nothing(tool, hierarchies, field_indices, rating, caption, runs):
    with tempfile.TemporaryDirectory() as directory:
        image = Path(write_solid_image(Path(directory, "a.jpg")))
        sidecar, original = Path(directory, "a.jpg.xmp"), Path(directory, "original.xmp")
        unknown = 'xmlns:zz="urn:unknown/" zz:Note="a &amp; b"'
        sidecar.write_text(build_sidecar(build_bag("zz:Steps", "crop", "tone"), unknown))
        values = [("XMP-xmp:Rating", "Xmp.xmp.Rating", rating)]
        values += [("XMP-dc:Description", "Xmp.dc.description", caption)] if caption else []
        keys = ("Xmp.dc.subject", "Xmp.lr.hierarchicalSubject", "Xmp.digiKam.TagsList XmpSeq")
        for index in field_indices:
            items = [path[-1] if index == 0 else " |/"[index].join(path) for path in hierarchies]
            values += [(KEYWORD_TAGS[index], keys[index], item) for item in dict.fromkeys(items)]
        if tool == "exiftool":
            run_tool(tool, *(f"-{tag}={value}" for tag, _, value in values), sidecar)
        else:
            run_tool(tool, *(f'-Mset {key} "{value}"' for _, key, value in values), sidecar)
        shutil.copy(sidecar, original)
        for keywords in runs:
            assert not update_files(image, keywords=keywords, caption="Generated").errors

        before, after = read_with_exiftool(original, sidecar)
        assert before["XMP-zz:Steps"] == ["crop", "tone"]
        assert before["XMP-xmp:Rating"] == [str(rating)]
        assert after.keys() - before.keys() <= {
            *KEYWORD_TAGS,
            "XMP-dc:Description",
            "XMP-cvr:Generated",
        }
        for tag, expected in before.items():
            assert (after[tag][: len(expected)] if tag in KEYWORD_TAGS else after[tag]) == expected
        assert after["XMP-dc:Description"] == [caption or "Generated"]
        user_names = {name.casefold() for path in hierarchies for name in path}
        required = {path[-1].casefold() for path in hierarchies} | set(map(str.casefold, runs[-1]))
        for tag, separator in zip(KEYWORD_TAGS, "\0|/", strict=True):
            names = {name.casefold() for item in after[tag] for name in item.split(separator)}
            assert required <= names <= required | user_names
        assert read_with_exiv2(sidecar) == read_with_exiv2(original)


@requires_peers
@pytest.mark.parametrize(
    "command",
    [("exiftool", "-XMP-dc:Subject+=mine"), ("exiv2", "-Mset Xmp.dc.subject mine")],
    ids=["exiftool", "exiv2"],
)
def test_record_survives_rewrite_by_peer(image, sidecar, command):
    update_files(image, keywords=["cat"], caption='A "cat" & more')
    run_tool(*command, sidecar)
    update_files(image, keywords=["dog"], caption="A dog")
    assert read_values(sidecar) == ["mine", "dog"]
    assert read_values(sidecar, fields.DESCRIPTION) == ["A dog"]


@requires_peers
@pytest.mark.parametrize(
    "tags",
    [
        ("-XMP-dc:Subject=Zoë", "-XMP-dc:Description=Café"),
        ("-IPTC:Keywords=Zoë", "-IPTC:Caption-Abstract=Café"),
        ("-IPTC:Keywords=Zoë", "-EXIF:ImageDescription=Café"),
    ],
)
def test_new_sidecar_does_not_hide_embedded_values(image, sidecar, tags):
    run_tool("exiftool", *tags, image)
    writer = update_files(image, keywords=["cat"], caption="A cat")
    (values,) = read_with_exiftool(sidecar)
    assert [values[tag] for tag in KEYWORD_TAGS] == [["Zoë", "cat"]] * 3
    assert (values["XMP-dc:Description"], writer.user_caption_paths) == (["Café"], {str(image)})


@given(st.lists(st.lists(st.text(min_size=1), max_size=3), min_size=1, max_size=3))
def test_reruns_are_idempotent_and_reversible(runs):
    packet = XmpPacket(build_sidecar(build_bag("dc:subject", "0", "a&#xD;b")).encode())
    for keywords in [*runs, []]:
        fields.set_keywords(packet, keywords, {})
        packet = XmpPacket(content := packet.to_bytes())
        fields.set_keywords(packet, keywords, {})
        assert packet.to_bytes() == content
    assert packet.get_values(fields.SUBJECT) == ["0", "a\rb"]
    assert b"cvr:" not in content


def test_user_keyword_equal_to_label_survives_rerun(image, sidecar):
    sidecar.write_text(build_sidecar(build_bag("dc:subject", "Cat")))
    update_files(image, keywords=["cat", "pet"])
    assert read_values(sidecar) == ["Cat", "pet"]
    update_files(image, keywords=["dog"])
    assert read_values(sidecar) == ["Cat", "dog"]
    assert update_files(image, keywords=["dog"]).written_count == 0
    sidecar.write_text(sidecar.read_text().replace(">Cat<", ">dog</rdf:li><rdf:li>Cat<", 1))
    update_files(image, keywords=[])
    assert sorted(read_values(sidecar)) == ["Cat", "dog"]


def test_generated_keyword_moved_into_hierarchy_becomes_users(image, sidecar):
    update_files(image, keywords=["cat"])
    before, _, after = sidecar.read_text().partition("<lr:hierarchicalSubject>")
    sidecar.write_text(f"{before}<lr:hierarchicalSubject>{after.replace('>cat<', '>Pet|cat<', 1)}")
    update_files(image, keywords=["dog"])
    assert read_values(sidecar) == ["cat", "dog"]


def test_edited_caption_is_kept(image, sidecar):
    update_files(image, keywords=["cat"], caption="First")
    update_files(image, caption="Second")
    sidecar.write_text(sidecar.read_text().replace(">Second<", ">Second, in Oslo<"))
    assert update_files(image, caption="Third").user_caption_paths == {str(image)}
    assert read_values(sidecar, fields.DESCRIPTION) == ["Second, in Oslo"]
    assert read_values(sidecar) == ["cat"]


def test_version_1_record_is_read(image, sidecar):
    record = '{"version":1,"keywords":{"dc:subject":["cat"]},"caption":"Old"}'
    attributes = f"xmlns:c='urn:cvr-llm:xmp/' c:Generated='{record}' dc:description='Old'"
    sidecar.write_text(build_sidecar(build_bag("dc:subject", "cat", "mine"), attributes))
    update_files(image, keywords=["dog"], caption="New")
    assert read_values(sidecar) == ["mine", "dog"]
    assert read_values(sidecar, fields.DESCRIPTION) == ["New"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.NEF a.jpg", "a.NEF.xmp a.xmp a.jpg.xmp"),
        ("a.NEF a.jpg a.XMP", "a.XMP a.jpg.xmp"),
        ("a.jpg a.xmp", "a.xmp"),
        ("a.dng", "a.dng.xmp"),
        ("a.cr2 a.nef", "a.cr2.xmp a.nef.xmp"),
    ],
)
def test_sidecar_names(tmp_path, names, expected):
    paths = [tmp_path / name for name in names.split()]
    for path in paths:
        path.write_text(build_sidecar() if path.suffix.lower() == ".xmp" else path.name)
    media_paths = [path for path in paths if path.suffix.lower() != ".xmp"]
    assert update_files(*media_paths, keywords=["cat"]).written_count == len(expected.split())
    assert all(read_values(tmp_path / name) == ["cat"] for name in expected.split())


def test_jpeg_of_raw_pair_inherits_only_user_values(image, sidecar):
    raw, shared = image.with_suffix(".nef"), image.with_suffix(".xmp")
    raw.write_text("raw")
    rating = 'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"'
    shared.write_text(build_sidecar(build_bag("dc:subject", "mine"), rating))
    update_files(raw, keywords=["cat"])
    update_files(image, keywords=["dog"])
    assert (read_values(shared), read_values(sidecar)) == (["mine", "cat"], ["mine", "dog"])
    assert "<xmp:Rating>4<" in sidecar.read_text()


ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))


@pytest.mark.parametrize(
    "content",
    [
        "",
        "<html/>",
        build_sidecar()[:-9],
        build_sidecar(build_bag("dc:subject", "a") * 2),
        build_sidecar(attributes="xmlns:c='urn:cvr-llm:xmp/' c:Generated='{\"version\":2}'"),
        f'<!DOCTYPE x [<!ENTITY e0 "{"a" * 1000}">{ENTITIES}]>' + build_sidecar("&e9;"),
        '<!DOCTYPE x [<!ENTITY e SYSTEM "a.jpg">]>' + build_sidecar("&e;"),
    ],
    ids=["empty", "not_xmp", "truncated", "duplicate", "version", "expansion", "external"],
)
def test_invalid_sidecar_is_unchanged_and_named(image, sidecar, content):
    sidecar.write_text(content)
    assert "a.jpg.xmp is left unchanged" in update_files(image, keywords=["cat"]).errors[str(image)]
    assert sidecar.read_text() == content


def test_replaced_image_gets_no_sidecar(image, sidecar):
    writer, content_hash = SidecarWriter(), file_hashes.hash_file(image)
    write_solid_image(image, "blue")
    writer.update_file(str(image), content_hash, keywords=["red"])
    assert "was replaced" in writer.errors[str(image)]
    assert not sidecar.exists()


def test_concurrent_edit_is_not_overwritten(image, sidecar, monkeypatch):
    def set_keywords_during_edit(*arguments, set_keywords=fields.set_keywords):
        sidecar.write_text("saved by another program")
        set_keywords(*arguments)

    monkeypatch.setattr(fields, "set_keywords", set_keywords_during_edit)
    assert "Another program" in update_files(image, keywords=["cat"]).errors[str(image)]
    assert sidecar.read_text() == "saved by another program"
