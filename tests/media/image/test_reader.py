import io
import struct
import subprocess
import sys
import zlib
from contextlib import suppress

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from cvr_llm.errors import MediaError
from cvr_llm.media.image.reader import read_image, to_rgb
from tests.media.image.synthetic import encode_image, make_quadrant_image, measure_difference

pillow_heif.register_heif_opener()
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"]
WHITE = (255, 255, 255)


def encode_png_header(width, height):
    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(b"IDAT")


@pytest.mark.parametrize("format", FORMATS)
def test_format_is_detected_from_content(tmp_path, format):
    (path := tmp_path / "a.jpg").write_bytes(encode_image(make_quadrant_image(), format))
    image = read_image(path)
    assert (image.mode, image.info) == ("RGB", {})
    assert measure_difference(image, make_quadrant_image()) < 5


def test_jpeg_pixels_equal_pillow():
    data = encode_image(make_quadrant_image(), "JPEG")
    assert read_image(data).tobytes() == Image.open(io.BytesIO(data)).convert("RGB").tobytes()


def test_mpo_returns_first_image():
    data = encode_image(
        make_quadrant_image(), "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]
    )
    assert measure_difference(read_image(data), make_quadrant_image()) < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once_and_stripped(format, orientation):
    stored = make_quadrant_image()
    stored.getexif().update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Make: "Secret"})
    data = encode_image(make_quadrant_image(), format, exif=stored.getexif().tobytes())
    for image in read_image(data), to_rgb(read_image(data)), to_rgb(Image.open(io.BytesIO(data))):
        assert measure_difference(image, ImageOps.exif_transpose(stored)) < 5
        assert not image.info
        assert not image.getexif()


def test_corrupt_exif_is_ignored():
    assert (
        measure_difference(
            read_image(encode_image(make_quadrant_image(), "PNG", exif=b"nonsense")),
            make_quadrant_image(),
        )
        == 0
    )


@pytest.mark.parametrize(
    ("mode", "color", "options"),
    [
        ("RGBA", (255, 0, 0, 0), {}),
        ("RGBA", (0, 0, 255, 0), {}),
        ("LA", (9, 0), {}),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}),
        ("P", 0, {"transparency": 0}),
        ("I;16", 700, {"transparency": 700}),
    ],
)
def test_transparent_pixels_become_white(mode, color, options):
    image = read_image(encode_image(Image.new(mode, (2, 2), color), "PNG", **options))
    assert image.getcolors() == [(4, WHITE)]


@pytest.mark.parametrize(
    ("format", "dtype", "white"),
    [
        ("PNG", "<u2", 65535),
        ("TIFF", ">u2", 65535),
        ("PNG", "<u2", 4095),
        ("TIFF", "i4", 10**6),
        ("TIFF", "f4", 1),
        ("TIFF", "f4", 255),
    ],
)
def test_high_bit_depth_gray_ramp(format, dtype, white):
    ramp = Image.fromarray(np.linspace(0, white, 256)[None].astype(dtype))
    assert np.asarray(read_image(encode_image(ramp, format)))[0, :, 0].tolist() == list(range(256))


def test_cmyk_jpeg():
    assert (
        measure_difference(
            read_image(encode_image(make_quadrant_image().convert("CMYK"), "JPEG")),
            make_quadrant_image(),
        )
        < 5
    )


@pytest.mark.parametrize("mode", Image.MODES)
def test_to_rgb_converts_every_mode_without_mutation(mode):
    image = Image.new(mode, (4, 3))
    image.info["comment"] = "original"
    result = to_rgb(image)
    assert (result.mode, result.size, result.info) == ("RGB", (4, 3), {})
    assert (image.mode, image.info) == (mode, {"comment": "original"})


def test_min_side_downscales_jpeg():
    data = encode_image(Image.new("RGB", (2000, 1000)), "JPEG")
    assert read_image(data, min_side=224).size == (500, 250)


@pytest.mark.filterwarnings("error")
def test_200_megapixel_header_is_within_limit():
    with pytest.raises(MediaError, match=r"damaged.*truncated"):
        read_image(encode_png_header(16320, 12240))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 100_000])
def test_pixel_limit_is_checked_from_header(side):
    with pytest.raises(MediaError, match="scale it down"):
        read_image(encode_png_header(side, side))


@pytest.mark.parametrize("format", FORMATS)
def test_truncated_file_raises(format):
    data = encode_image(make_quadrant_image(), format)
    with pytest.raises(MediaError):
        read_image(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("format", ["EPS", "PPM"])
def test_unlisted_pillow_formats_are_rejected(format):
    with pytest.raises(MediaError, match="not a JPEG"):
        read_image(encode_image(make_quadrant_image(), format))


def test_missing_file_error_omits_path(tmp_path):
    with pytest.raises(MediaError, match="cannot be opened") as raised:
        read_image(tmp_path / "secret.jpg")
    assert "secret" not in str(raised.value)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.integers(0, 200), st.binary(max_size=2))
def test_corrupt_file_returns_rgb_or_raises_media_error(format, position, noise):
    data = encode_image(make_quadrant_image(), format)
    with suppress(MediaError):
        assert read_image(data[:position] + noise + data[position + len(noise) :]).mode == "RGB"


def test_import_loads_no_decoder_library():
    code = (
        "import sys, cvr_llm.media.frame_sampler;"
        "print({'av', 'imagecodecs', 'laspy', 'pillow_heif', 'pypcd4', 'pypdfium2', 'rawpy',"
        " 'scipy', 'tifffile', 'trimesh'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
