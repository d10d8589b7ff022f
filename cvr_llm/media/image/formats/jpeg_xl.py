"""JPEG XL, decoded by libjxl."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image

from cvr_llm.media import color
from cvr_llm.media.image.bit_depth import samples_to_image
from cvr_llm.media.image.formats.base import ImageFormat
from cvr_llm.media.validation import check_pixel_count


def decode(file: BinaryIO, max_frames: int, min_side: int | None) -> Iterator[Image.Image]:
    """Yield the first frame at full resolution, tagged with its color encoding."""
    from imagecodecs import jpegxl_decode, jpegxl_info

    content = file.read()
    header = jpegxl_info(content)
    frame_shape = header["shape"][1:] if header["frames"] > 1 else header["shape"]
    check_pixel_count(*frame_shape[:2])
    samples = np.atleast_3d(jpegxl_decode(content, index=0))
    image = samples_to_image(samples, has_alpha=samples.shape[2] in (2, 4))
    if header["transfer"] in color.HDR_TRANSFERS and header["primaries"] == color.BT2020_PRIMARIES:
        image.info["nclx_profile"] = {"transfer_characteristics": int(header["transfer"])}
    elif image.mode == "LA" and (transform := color.get_srgb_transform(header["iccprofile"], "L")):
        # The caller composites alpha in RGB, to which a gray profile no longer applies.
        gray, alpha = image.split()
        image = transform.apply(gray)
        image.putalpha(alpha)
    else:
        image.info["icc_profile"] = header["iccprofile"]
    yield image


FORMAT = ImageFormat(
    name="JPEG XL",
    signature=re.compile(rb"\xff\x0a|\0\0\0\x0cJXL "),
    decode=decode,
    still_suffixes=(".jxl",),
)
