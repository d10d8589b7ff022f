import base64
from pathlib import Path

import pytest
from PIL import Image

from cvr_llm import config
from cvr_llm.errors import InputError
from cvr_llm.storage.image_references import create_reference, get_lazy_frames, get_lazy_image
from tests.helpers import write_solid_image
from tests.media.image.test_formats import PIXELS, encode_dng


def to_data_url(content):
    return "data:image/png;base64," + base64.b64encode(content).decode()


@pytest.mark.parametrize("encode", [bytes, bytearray, to_data_url])
def test_in_memory_image_size_limit(tmp_path, encode):
    content = Path(write_solid_image(tmp_path / "a.png")).read_bytes()
    with pytest.raises(InputError, match="at most 32 MB"):
        create_reference(encode(content.ljust(32_000_010)))
    assert not config.get_uploads_directory().exists()
    assert create_reference(encode(content.ljust(32_000_000)))["source"].startswith("sha256:")


@pytest.mark.parametrize(("orientation", "suffix"), [(1, ""), (6, ""), (5, " mirrored")])
def test_only_mirrored_raw_has_new_cache_key(tmp_path, orientation, suffix):
    (path := tmp_path / "a.dng").write_bytes(encode_dng(PIXELS, orientation))
    reference = create_reference(path)
    assert get_lazy_image(reference).key == f"{reference['hash']} v1{suffix}"


@pytest.mark.parametrize(("dpi", "suffix"), [((200, 200), ""), ((204, 98), " square pixels")])
def test_only_non_square_tiff_has_new_cache_key(tmp_path, dpi, suffix):
    page = Image.new("1", (64, 32))
    page.save(path := tmp_path / "fax.tif", dpi=dpi, save_all=True, append_images=[page])
    reference = create_reference(path)
    assert get_lazy_image(reference).key == f"{reference['hash']} v1{suffix}"
    keys = [frame.key for frame in get_lazy_frames(reference, 1, 2)]
    assert keys == [f"{reference['hash']} v1 2{suffix} {index}" for index in range(2)]
