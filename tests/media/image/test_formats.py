import io
import logging
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin
from pillow_heif import from_pillow

from cvr_llm.errors import MediaError
from cvr_llm.media import color, validation
from cvr_llm.media.image.bit_depth import samples_to_image
from cvr_llm.media.image.reader import read_frames, read_image, to_rgb
from tests.media.image.synthetic import (
    HLG_RED,
    encode_image,
    make_quadrant_image,
    measure_difference,
)

PIXELS = np.asarray(make_quadrant_image())
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8))
D65 = [0.3127, 0.3290, 1]
WIDE_GAMUT = imagecodecs.cms_profile(  # BT.2020's primaries
    "rgb",
    whitepoint=D65,
    primaries=[0.708, 0.292, 1, 0.170, 0.797, 1, 0.131, 0.046, 1],
    gamma=2.2,
)


def encode_tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def encode_dng(preview, orientation=1):
    """Return a DNG file whose sensor data is red, with `preview` as its embedded preview."""
    tags = [
        (271, "s", 0, "Maker"),
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Maker One"),
    ]
    mosaic = np.tile(np.uint16([[4000, 50], [50, 50]]), (32, 48))
    sensor_tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(preview, photometric="rgb", subfiletype=1, subifds=1, extratags=tags)
        writer.write(mosaic, photometric="cfa", extratags=sensor_tags)
    return file.getvalue()


def encode_pdf(gray_levels):
    first, *rest = (Image.new("RGB", (60, 80), (gray,) * 3) for gray in gray_levels)
    return encode_image(first, "PDF", save_all=True, append_images=rest)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_icc_profile_is_applied(format):
    srgb, wide_gamut = ImageCms.createProfile("sRGB"), io.BytesIO(WIDE_GAMUT)
    red = Image.new("RGB", (96, 64), (200, 60, 60))
    stored = ImageCms.profileToProfile(red, srgb, wide_gamut)
    assert measure_difference(stored, red) > 15
    assert (
        measure_difference(read_image(encode_image(stored, format, icc_profile=WIDE_GAMUT)), red)
        < 3
    )
    assert measure_difference(to_rgb(stored), red) < 3


def test_gray_icc_profile_is_applied():
    linear = imagecodecs.cms_profile("gray", whitepoint=D65, gamma=1.0)
    data = encode_image(Image.new("L", (2, 2), 55), "PNG", icc_profile=linear)
    assert read_image(data).getpixel((0, 0)) == pytest.approx([128] * 3, abs=1)


@pytest.mark.parametrize("profile", [imagecodecs.cms_profile("srgb"), b"broken"], ids=len)
def test_srgb_and_invalid_profiles_are_skipped(profile):
    assert color.get_srgb_transform(profile, "RGB") is None
    assert (
        measure_difference(read_image(encode_image(NOISE, "PNG", icc_profile=profile)), NOISE) == 0
    )


def test_hdr_heif_is_tone_mapped():
    hlg = {"transfer_characteristics": 18, "color_primaries": 9}
    from_pillow(Image.new("RGB", (64, 64), HLG_RED)).save(file := io.BytesIO(), **hlg)
    assert read_image(file.getvalue()).getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=30)


JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("missing_bytes", [1, 2])
def test_jpeg_without_end_marker(options, missing_bytes):
    data = encode_image(NOISE, "JPEG", **options)
    for min_side in None, 16:
        expected = read_image(data, min_side=min_side)
        assert (
            measure_difference(read_image(data[:-missing_bytes], min_side=min_side), expected) == 0
        )


@given(st.sampled_from(JPEG_OPTIONS[::2]), st.floats(0, 0.9))
def test_truncated_jpeg_raises(options, kept_fraction):
    data = encode_image(NOISE, "JPEG", **options)
    with pytest.raises(MediaError):
        read_image(data[: int(kept_fraction * len(data))])


@given(
    st.sampled_from([*JPEG_OPTIONS, {"subsampling": 0}, {"optimize": True}]),
    st.sampled_from(["RGB", "L"]),
    st.sampled_from([NOISE, make_quadrant_image().resize((320, 240))]),
    st.integers(3, 32),
)
def test_jpeg_without_last_bytes_is_decoded(options, mode, image, missing_bytes):
    data = encode_image(image.convert(mode), "JPEG", **options)
    top_half = (0, 0, image.width, image.height // 2)
    recovered, expected = read_image(data[:-missing_bytes]), read_image(data)
    assert measure_difference(recovered.crop(top_half), expected.crop(top_half)) == 0


@pytest.mark.parametrize("offset", [0, -5])
def test_progressive_jpeg_without_last_scan_is_refused(offset):
    data = encode_image(NOISE, "JPEG", progressive=True)
    with pytest.raises(MediaError, match="truncated"):
        read_image(data[: data.rindex(b"\xff\xc4") + offset])


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_large_jpeg_without_five_percent_is_refused(options):
    data = encode_image(NOISE.resize((640, 480)), "JPEG", **options)
    with pytest.raises(MediaError, match="truncated"):
        read_image(data[: len(data) * 95 // 100])


def test_jpeg_truncated_at_restart_marker_raises():
    data = encode_image(NOISE, "JPEG", restart_marker_blocks=1)
    with pytest.raises(MediaError, match="truncated"):
        read_image(data[: data.rindex(b"\xff\xd3")])


def test_png_with_large_text_chunk():
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 5_000_000, zip=True)
    assert measure_difference(read_image(encode_image(NOISE, "PNG", pnginfo=text)), NOISE) == 0


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("u2", 1023), ("u2", 4095), ("u2", 65535), ("i2", 4095), ("f4", 1), ("f8", 255), ("u1", 255)],
)
@pytest.mark.parametrize("bands", [3, 4, 6])
@pytest.mark.parametrize("planar", [False, True])
def test_tiff_bit_depths_and_band_counts(dtype, white, bands, planar):
    samples = (np.dstack([PIXELS, PIXELS * 0])[..., :bands] / 255 * white).astype(dtype)
    data = encode_tiff(
        np.moveaxis(samples, 2, 0) if planar else samples,
        photometric="rgb" if bands == 3 else "minisblack",
        planarconfig="separate" if planar else "contig",
        compression="lzw",
    )
    assert measure_difference(read_image(data), make_quadrant_image()) < 1


@given(arrays(st.sampled_from(["u2", "i2", "i4", "f2"]), st.sampled_from([(4, 4, 1), (4, 4, 3)])))
def test_scaling_to_uint8_is_monotonic(samples):
    pixels = np.atleast_3d(samples_to_image(samples, has_alpha=False)).astype(int)
    is_finite = np.isfinite(samples)
    assert np.all(np.diff(pixels[is_finite][samples[is_finite].argsort()]) >= 0)


def test_16_bit_tiff_orientation_alpha_and_truncation():
    samples = np.dstack([PIXELS, PIXELS[..., 0] // 200 * 255]).astype("u2") * 257
    data = encode_tiff(samples, photometric="rgb", extrasamples=[2], extratags=[(274, "H", 1, 3)])
    image = read_image(data)
    assert (image.getpixel((95, 63)), image.getpixel((0, 63))) == ((200, 0, 0), (255, 255, 255))
    with pytest.raises(MediaError, match="damaged"):
        read_image(data[: len(data) // 2])


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.jpegxl_encode])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(16), np.uint16(257)])
def test_png_and_jpeg_xl_bit_depths(encode, scale):
    assert measure_difference(read_image(bytes(encode(PIXELS * scale))), make_quadrant_image()) < 2


JPEG_XL_MODES = pytest.mark.parametrize("lossless", [True, False], ids=["lossless", "lossy"])


@JPEG_XL_MODES
@pytest.mark.parametrize(
    "encoding",
    [{"iccprofile": WIDE_GAMUT}, {"primaries": 9, "gamma": 1 / 2.2}],
    ids=["icc", "enumerated"],
)
def test_jpeg_xl_color_profile_is_applied(encoding, lossless):
    red = Image.new("RGB", (96, 64), (200, 60, 60))
    stored = ImageCms.profileToProfile(red, ImageCms.createProfile("sRGB"), io.BytesIO(WIDE_GAMUT))
    data = imagecodecs.jpegxl_encode(np.asarray(stored), lossless=lossless, **encoding)
    assert measure_difference(stored, red) > 15
    assert measure_difference(read_image(bytes(data)), red) < 3


@JPEG_XL_MODES
def test_hdr_jpeg_xl_is_tone_mapped(lossless):
    samples = np.full((64, 64, 3), HLG_RED, np.uint8)
    data = imagecodecs.jpegxl_encode(samples, lossless=lossless, primaries=9, transfer=18)
    assert read_image(bytes(data)).getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=30)


@pytest.mark.parametrize("pixel", [[55], [55, 255]], ids=["gray", "gray_alpha"])
def test_linear_gray_jpeg_xl_is_converted(pixel):
    samples = np.full((8, 8, len(pixel)), pixel, np.uint8).squeeze()
    data = imagecodecs.jpegxl_encode(samples, transfer=8)
    assert read_image(bytes(data)).getpixel((0, 0)) == pytest.approx([128] * 3, abs=1)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_srgb_jpeg_xl_pixels_are_unchanged(mode):
    image = NOISE.convert(mode)
    data = imagecodecs.jpegxl_encode(np.asarray(image))
    assert measure_difference(read_image(bytes(data)), image.convert("RGB")) == 0


@pytest.mark.parametrize(
    ("band_count", "options", "expected"),
    [
        (13, {}, ["A TIFF has 13 color bands: only the first three are used, as RGB."]),
        (2, {}, ["A TIFF has 2 color bands: only the first is used, as gray."]),
        (3, {"photometric": "rgb"}, []),
        (4, {"photometric": "rgb", "extrasamples": ["unassalpha"]}, []),
    ],
)
def test_unused_tiff_bands_are_logged(caplog, monkeypatch, band_count, options, expected):
    logger = logging.getLogger("cvr_llm.media")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    options = {"photometric": "minisblack", "planarconfig": "contig"} | options
    read_image(encode_tiff(np.ones((8, 8, band_count), "u2"), **options))
    assert caplog.messages == expected


@pytest.mark.parametrize("shape", [(40, 30), (40, 30, 3), (2, 40, 30, 3)])
def test_jpeg_xl_pixel_limit_applies_to_one_frame(monkeypatch, shape):
    data = bytes(imagecodecs.jpegxl_encode(np.zeros(shape, "u1")))
    monkeypatch.setattr(validation, "MAX_PIXELS", 1200)
    assert read_image(data).size == (30, 40)
    monkeypatch.setattr(validation, "MAX_PIXELS", 1199)
    with pytest.raises(MediaError, match="scale it down"):
        read_image(data)


@pytest.mark.parametrize(
    "data",
    [
        bytes(imagecodecs.jpegxl_encode(PIXELS)),
        encode_tiff(np.ones((64, 96))),
        encode_dng(PIXELS[::8, ::8]),
    ],
    ids=["jxl", "tiff", "raw"],
)
def test_decoders_enforce_pixel_limit(monkeypatch, data):
    monkeypatch.setattr(validation, "MAX_PIXELS", 1000)
    with pytest.raises(MediaError, match="scale it down"):
        read_image(data)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_raw_preview_follows_orientation(orientation):
    expected = make_quadrant_image()
    expected.getexif()[ExifTags.Base.Orientation] = orientation
    image = read_image(encode_dng(PIXELS, orientation), min_side=64)
    assert np.array_equal(image, ImageOps.exif_transpose(expected))


def test_raw_with_small_preview_is_demosaiced():
    image = read_image(encode_dng(PIXELS[::8, ::8], orientation=6))
    red, green, blue = image.getpixel((30, 30))
    assert image.size == (64, 96)
    assert red > 3 * max(green, blue)


def test_pdf_page_sampling():
    data = encode_pdf(range(0, 240, 40))
    assert read_image(data).size == (1536, 2048)
    assert read_image(data).getpixel((99, 99))[0] == 0
    pages = read_frames(data, 3, min_side=224)
    assert [page.getpixel((99, 99))[0] for page in pages] == pytest.approx([0, 80, 160], abs=2)
    with pytest.raises(MediaError, match="damaged"):
        read_image(data[:100])


def test_pdf_decoding_is_thread_safe():
    with ThreadPoolExecutor(8) as pool:
        pages = pool.map(lambda gray: read_image(encode_pdf([gray]), min_side=1), range(32))
    assert [page.getpixel((9, 9))[0] for page in pages] == pytest.approx(range(32), abs=2)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535)])
def test_tiff_pages_exclude_thumbnails(dtype, white):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page_number in range(1, 5):
            samples = np.zeros((40, 80), dtype)
            samples[:, : 20 * page_number - 10] = white
            writer.write(samples, extratags=[(274, "H", 1, 6 if page_number == 3 else 1)])
            writer.write(samples[::4, ::4], subfiletype=1)
    pages = read_frames(file.getvalue(), 9)
    assert [round(np.mean(page) / 255 * 8) for page in pages] == [1, 3, 5, 7]
    downscaled_pages = read_frames(file.getvalue(), 2, min_side=20)
    assert [page.size for page in downscaled_pages] == [(40, 20), (20, 40)]
