import json
import struct
from contextlib import suppress

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import MediaError
from cvr_llm.media.geometry import limits, point_clouds
from cvr_llm.media.geometry.limits import MAX_POINTS
from cvr_llm.media.geometry.reader import read_shape

POINTS = np.array([[0, 0, 0], [1.5, 0, 0], [0, 2.5, 0], [0, 0, 4.5], [1.5, 2.5, 0.5]])
TRIANGLE = "0 0 0\n1 0 0\n0 2 0\n"
BOX = trimesh.creation.box([1, 2, 4])
PLY = "ply\nformat {} 1.0\nelement vertex {}\n{}end_header\n"
PLY_XYZ = "property float x\nproperty float y\nproperty float z\n"


def approx_normalized(points):
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    return pytest.approx(points / np.linalg.norm(points, axis=1).max(), abs=1e-5)


def get_proportions(shape):
    extents = np.ptp(shape.points, axis=0)
    return (extents / extents.min()).round(3).tolist()


def format_rows(pattern, points=POINTS):
    return "".join(pattern.format(*point) for point in points)


def write_las(path):
    las = laspy.create()
    las.header.offsets = offsets = [665_000, 5_648_000, 200]
    las.xyz = POINTS + offsets
    las.write(path)


def make_pcd_writer(encoding):
    return lambda path: pypcd4.PointCloud.from_xyz_points(POINTS).save(path, encoding)


def write_big_endian_ply(path):
    header = PLY.format("binary_big_endian", 5, "property uchar red\n" + PLY_XYZ)
    path.write_bytes(header.encode() + b"".join(struct.pack(">B3f", 9, *p) for p in POINTS))


CLOUD_WRITERS = {
    "a.xyz": lambda path: np.savetxt(path, POINTS + 5e9),
    "rows.npy": lambda path: np.save(path, np.hstack([POINTS, POINTS])),
    "columns.npy": lambda path: np.save(path, POINTS.T),
    "batch.npy": lambda path: np.save(path, POINTS[None]),
    "records.npy": lambda path: np.save(path, np.rec.fromarrays(POINTS.T[::-1], names="z,y,x")),
    "a.npz": lambda path: np.savez_compressed(path, colors=POINTS * 0, points=POINTS),
    "a.las": write_las,
    "a.laz": write_las,
    "ascii.pcd": make_pcd_writer(pypcd4.Encoding.ASCII),
    "binary.pcd": make_pcd_writer(pypcd4.Encoding.BINARY),
    "compressed.pcd": make_pcd_writer(pypcd4.Encoding.BINARY_COMPRESSED),
    "ascii.ply": lambda path: trimesh.PointCloud(POINTS).export(path, encoding="ascii"),
    "binary.ply": trimesh.PointCloud(POINTS).export,
    "big-endian.PLY": write_big_endian_ply,
    "a.glb": trimesh.PointCloud(POINTS).export,
    "a.obj": lambda path: path.write_text(format_rows("v {} {} {}\n")),
    "a.off": lambda path: path.write_text("OFF\n5 0 0\n" + format_rows("{} {} {}\n")),
}


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shapes")

    def read_content(name, content, **options):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_shape(directory / name, **options)

    return read_content


@pytest.mark.parametrize("name", CLOUD_WRITERS)
def test_point_cloud_formats_agree(tmp_path, name):
    CLOUD_WRITERS[name](tmp_path / name)
    shape = read_shape(tmp_path / name, up="z")
    assert shape.points == approx_normalized(POINTS)
    assert shape.faces.shape == (0, 3)


@pytest.mark.parametrize(
    ("file_type", "expected"),
    [
        ("ply", [1, 2, 4]),
        ("off", [1, 2, 4]),
        ("stl", [1, 2, 4]),
        ("obj", [1, 4, 2]),
        ("glb", [1, 4, 2]),
    ],
)
def test_default_up_axis_by_format(read_content, file_type, expected):
    shape = read_content(f"a.{file_type}", BOX.export(file_type=file_type))
    assert (get_proportions(shape), len(shape.faces)) == (expected, 12)


@pytest.mark.parametrize(("up", "column"), [("x", 0), ("y", 1), ("z", 2)])
def test_up_axis_rotation_does_not_mirror(read_content, up, column):
    z_up_points, rotated_points = (
        read_content("a.xyz", format_rows("{} {} {}\n"), up=axis).points for axis in ("z", up)
    )
    assert rotated_points[:, 2] == pytest.approx(z_up_points[:, column])
    assert np.linalg.det(rotated_points[:3]) == pytest.approx(np.linalg.det(z_up_points[:3]))


def test_scene_graph_transforms_are_applied(read_content):
    scene = trimesh.Scene(BOX)
    scene.add_geometry(BOX, transform=trimesh.transformations.translation_matrix([7, 0, 0]))
    assert get_proportions(read_content("a.glb", scene.export(file_type="glb"), up="z")) == [
        4,
        1,
        2,
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"OFF3 1 0\n{TRIANGLE}3 0 1 2\n",
        f"OFF 3 1 0\n{TRIANGLE}3\t0\t1\t2",
        f"3 1 0\n{TRIANGLE}3 0 1 2\n",
        f"# made by hand\nOFF # yes\n\n3 1\n{TRIANGLE}# faces\n3 0 1 2 0.5 0.5 0.5\n",
        "\ufeffCOFF\r\n3 1 0\r\n0 0 0 9 9 9\r\n1 0 0 9 9 9\r\n0 2 0 9 9 9\r\n3 0 1 2\r\n",
        f"OFF\n5 2 0\n{TRIANGLE}nan 0 0\n99 99 99\n3 0 1 2\n3 0 1 3\n",
    ],
)
def test_off_syntax_variants(read_content, text):
    shape = read_content("a.off", text)
    assert shape.points == approx_normalized(np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0]]))
    assert shape.faces.tolist() == [[0, 1, 2]]


@given(st.lists(st.permutations(range(5)).map(lambda p: p[: max(3, p[0] + 1)]), min_size=1))
def test_off_polygons_are_triangulated(read_content, polygons):
    faces = "".join(f"{len(p)} {' '.join(map(str, p))}\n" for p in polygons)
    shape = read_content("a.off", f"OFF\n5 {len(polygons)} 0\n" + format_rows("{} {} {}\n") + faces)
    assert len(shape.faces) == sum(len(polygon) - 2 for polygon in polygons)


@pytest.mark.parametrize(
    "text",
    [
        format_rows("{} {} {} 255 0 0 wall\n"),
        format_rows("{}, {}, {}\r\n"),
        format_rows('"{}","{}","{}"\n') + ",,\n\n",
        format_rows("{};{};{}\n").replace(".", ","),
        format_rows("{}\t{}\t{}\n").replace(".", ","),
        "\ufeff" + format_rows("{},{},{}\n"),
        "Survey of 3 May\n5\n//X Y Z\n" + format_rows("{} {} {}\n# checked\n"),
        "id,Z (m),X (m),Y (m)\n" + format_rows("7,{2},{0},{1}\n"),
        "nan nan nan\n" + format_rows("{} {} {}\n") + "1 inf 1\n",
    ],
)
def test_xyz_syntax_variants(read_content, text):
    assert read_content("a.xyz", text).points == approx_normalized(POINTS)


@given(st.integers(0, 99), st.sampled_from([" ", "\t", ",", ", ", ";"]), st.integers(-200, 200))
def test_xyz_round_trip_at_any_scale(read_content, seed, delimiter, exponent):
    points = np.random.default_rng(seed).normal(size=(9, 3))
    text = format_rows(delimiter.join(["{}"] * 3) + "\n", points * 10.0**exponent)
    assert read_content("a.xyz", text).points == approx_normalized(points)


def test_outlier_is_dropped(read_content):
    points = np.random.default_rng(0).random((500, 3))
    assert read_content(
        "a.xyz", format_rows("{} {} {}\n", points) + "0 0 9000\n"
    ).points == approx_normalized(points)


@given(st.integers(1, 9))
def test_sample_points_is_uniform_and_chunk_invariant(chunk_count):
    points = np.arange(300_000.0).reshape(-1, 3)
    sampled = point_clouds.sample_points(np.array_split(points, chunk_count))
    assert np.array_equal(sampled, point_clouds.sample_points([points]))
    assert len(sampled) == point_clouds.SAMPLE_SIZE
    assert sampled.mean() == pytest.approx(points.mean(), rel=0.01)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.ply", PLY.format("binary_little_endian", MAX_POINTS + 1, PLY_XYZ), "subsample"),
        ("a.ply", PLY.format("binary_little_endian", 9, PLY_XYZ), "ends before"),
        ("a.ply", PLY.format("ascii", 9, PLY_XYZ) + TRIANGLE, "ends before"),
        ("a.off", f"OFF\n{MAX_POINTS + 1} 0 0\n", "subsample"),
        ("a.off", "OFF\n3 999999999 0\n", "simplify it"),
        ("a.off", "OFF\n0 0 0\n", "no points"),
        ("a.off", f"OFF\n3 2 0\n{TRIANGLE}3 0 1 2\n", "ends before"),
        ("a.off", f"OFF\n3 1 0\n{TRIANGLE}3 0 1 7\n", "does not exist"),
        ("a.xyz", "1 2\n3 4\n", "no rows of x, y and z"),
        ("a.xyz", "1,2,3\n4,,6,7\n", "'4,,6,7' is not a point"),
        ("a.xyz", "x,y,z\nn/a,2,3\n4,5,6\n", "'n/a,2,3' is not a point"),
        ("a.xyz", "1 1 1\n1 1 1\n", "identical"),
        ("a.xyz", "nan nan nan\n", "no points"),
    ],
)
def test_invalid_file_error_messages(read_content, name, text, message):
    with pytest.raises(MediaError, match=message):
        read_content(name, text)


def test_mesh_file_size_limit(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOADED_BYTES", 100)
    with pytest.raises(MediaError, match="simplify it"):
        read_content("a.stl", BOX.export(file_type="stl"))


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickled_arrays_are_rejected(tmp_path, name, save):
    save(tmp_path / name, POINTS.astype(object))
    with pytest.raises(MediaError, match=r"(?i)object"):
        read_shape(tmp_path / name)


def test_glb_external_buffer_is_rejected(tmp_path):
    glb = BOX.export(file_type="glb")
    end = 20 + struct.unpack_from("<I", glb, 12)[0]
    (tmp_path / "side.bin").write_bytes(glb[end + 8 :])
    tree = json.loads(glb[20:end])
    tree["buffers"][0]["uri"] = "side.bin"
    text = json.dumps(tree).encode().ljust(4000)
    header = struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text), len(text), b"JSON")
    (path := tmp_path / "a.glb").write_bytes(header + text + glb[end:])
    assert len(trimesh.load_mesh(path).faces) == 12
    with pytest.raises(MediaError):
        read_shape(path)


def test_missing_file_error_omits_path(tmp_path):
    with pytest.raises(MediaError, match="cannot be opened") as raised:
        read_shape(tmp_path / "secret.ply")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("name", ["a.xyz", "a.off", "ascii.ply", "binary.ply", "binary.pcd"])
def test_corrupt_file_returns_shape_or_raises_media_error(tmp_path, read_content, name):
    CLOUD_WRITERS[name](tmp_path / name)
    data = (tmp_path / name).read_bytes()

    @given(st.integers(0, len(data)), st.integers(0, 4), st.text("09 -.,e#\nx\0", max_size=4))
    def check_corruption(position, removed, noise):
        with suppress(MediaError):
            shape = read_content(
                name, data[:position] + noise.encode() + data[position + removed :]
            )
            assert np.linalg.norm(shape.points, axis=1).max() == pytest.approx(1)

    check_corruption()


SCAN = np.random.default_rng(0).random((500, 3)) * [1, 2, 4]


@pytest.mark.parametrize("placeholder", [0, -9999])
@pytest.mark.parametrize("count", [30, 2000])
def test_placeholder_points_are_dropped(tmp_path, placeholder, count):
    np.save(tmp_path / "a.npy", np.vstack([SCAN + 2, np.full((count, 3), placeholder)]))
    assert read_shape(tmp_path / "a.npy").points == approx_normalized(SCAN)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_transparent_splats_are_dropped(tmp_path, encoding):
    table = np.block([[SCAN, np.full((500, 2), 3)], [SCAN + 1, np.full((500, 2), -7)]])
    fields = PLY_XYZ + "property float opacity\nproperty float scale_0\n"
    body = (
        format_rows("{} {} {} {} {}\n", table).encode()
        if encoding == "ascii"
        else table.astype("<f4")
    )
    (tmp_path / "a.ply").write_bytes(PLY.format(encoding, 1000, fields).encode() + bytes(body))
    assert read_shape(tmp_path / "a.ply").points == approx_normalized(SCAN)


def convert_to_degrees(points):
    return points / [111_320 / 2, 111_320, 1] + [10, 60, 0]


def test_las_in_degrees_is_projected(tmp_path):
    header = laspy.LasHeader()
    header.offsets, header.scales = np.array([[10, 60, 0], [1e-9, 1e-9, 1e-3]])
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('GEOGCS["WGS 84"]'))
    las = laspy.LasData(header)
    las.xyz = convert_to_degrees(SCAN)
    las.write(tmp_path / "a.las")
    assert get_proportions(read_shape(tmp_path / "a.las")) == pytest.approx([1, 2, 4], rel=0.02)


def test_undeclared_degrees_raise_but_tall_shape_does_not(tmp_path):
    np.savetxt(tmp_path / "a.xyz", convert_to_degrees(SCAN))
    with pytest.raises(MediaError, match="in degrees"):
        read_shape(tmp_path / "a.xyz")
    np.savetxt(tmp_path / "a.xyz", SCAN * [1, 1, 500])
    assert read_shape(tmp_path / "a.xyz").points == approx_normalized(SCAN * [1, 1, 500])


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_pixel_array_raises_but_point_grid_does_not(tmp_path, dtype):
    np.save(tmp_path / "a.npy", (SCAN * 60).reshape(20, 25, 3).astype(dtype))
    with pytest.raises(MediaError, match="appears to be an image"):
        read_shape(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", (SCAN - 0.5).reshape(20, 25, 3))
    assert read_shape(tmp_path / "a.npy").points == approx_normalized(SCAN)
