import os
import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image

import cvr_llm
from cvr_llm.media.image.reader import FRAME_SUFFIXES, IMAGE_SUFFIXES, RAW_SUFFIXES, STILL_SUFFIXES

QOI_MODULE = """
import re
from PIL import Image
from cvr_llm.media.image.formats.base import ImageFormat, prepare_load

def decode(file, max_frames, min_side):
    yield prepare_load(Image.open(file, formats=["QOI"]), min_side)

FORMAT = ImageFormat("QOI", re.compile(b"qoif"), decode, still_suffixes=(".qoi",))
"""
PROGRAM = """
from pathlib import Path
from cvr_llm.media.discovery import find_media
from cvr_llm.media.frame_sampler import FrameSampler

(path,) = map(Path, find_media(["images"]))
(image,) = FrameSampler().load_frames(path)
print(path.name, image.mode, image.getpixel((0, 0)))
"""


def test_new_format_needs_one_module_and_one_line(tmp_path):
    package = tmp_path / "cvr_llm"
    shutil.copytree(Path(cvr_llm.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "media/image/formats/qoi.py").write_text(QOI_MODULE)
    registry = package / "media/image/formats/registry.py"
    registry.write_text(registry.read_text().replace('    "pdf",\n', '    "pdf",\n    "qoi",\n'))
    (tmp_path / "images").mkdir()
    Image.new("RGBA", (4, 4), (200, 0, 0, 255)).save(tmp_path / "images/a.qoi")

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, text=True
    )

    assert output.strip() == "a.qoi RGB (200, 0, 0)"


def test_suffix_sets():
    """Cache keys depend on `STILL_SUFFIXES`, so moving a suffix in or out invalidates indexes."""
    multi_frame_suffixes = {".pdf", ".tif", ".tiff", ".gif", ".png", ".apng", ".webp", ".avif"}
    assert multi_frame_suffixes <= IMAGE_SUFFIXES - STILL_SUFFIXES
    assert {".jpg", ".jpeg", ".heic", ".bmp", ".jxl", *RAW_SUFFIXES} <= STILL_SUFFIXES
    assert FRAME_SUFFIXES.isdisjoint({".pdf", *RAW_SUFFIXES})
