"""Generators of page images and small PDFs."""

import zlib
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

FONT_PATH = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
# Maps each printable character to the one three code points later.
BROKEN_CMAP = (
    b"/CIDInit /ProcSet findresource begin 12 dict begin begincmap"
    b" 1 begincodespacerange <00> <FF> endcodespacerange"
    b" 1 beginbfrange <21> <7A> <0024> endbfrange endcmap end end"
)


def draw_rows(rows, column_lefts=(30,), width=760, font_size=24, font=None):
    """Draw each row's cells, which tabs separate, at `column_lefts`."""
    pitch = round(1.6 * font_size)
    image = Image.new("RGB", (width, pitch * len(rows) + 50), "white")
    font = font or ImageFont.truetype(FONT_PATH, font_size)
    for index, row in enumerate(rows):
        for left, cell in zip(column_lefts, row.split("\t"), strict=False):
            ImageDraw.Draw(image).text((left, 25 + index * pitch), cell, "black", font)
    return image


def show_text(lines, left=30, top=260, font="Sound", render_mode=0):
    """Return the content stream operators that show `lines`."""
    shown = " ".join(f"({line}) Tj 0 -16 Td" for line in lines)
    return f"BT /{font} 11 Tf {render_mode} Tr {left} {top} Td {shown} ET "


def show_scan(width=380, height=150):
    return f"q {width} 0 0 {height} 20 120 cm /Scan Do Q "


def write_pdf(path, contents, scan=None, annotation=None, rotation=0, cmap=BROKEN_CMAP):
    """Write a 420 by 300 point page for each content stream in `contents`.

    Args:
        scan: The image that `show_scan` draws.
        annotation: (dictionary entries, text) of an annotation on the first page.
        cmap: The character map of the font "Broken".
    """
    objects = [b"", b""]  # the catalog and the page tree

    def add_object(entries, stream=None):
        if stream is None:
            objects.append(f"<< {entries} >>".encode())
        else:
            header = f"<< {entries} /Length {len(stream)} >>\nstream\n"
            objects.append(header.encode() + stream + b"\nendstream")
        return f"{len(objects)} 0 R"

    sound = add_object("/Type /Font /Subtype /Type1 /BaseFont /Helvetica")
    cmap = add_object("", cmap)
    broken = add_object(f"/Type /Font /Subtype /Type1 /BaseFont /Times-Roman /ToUnicode {cmap}")
    resources = f"/Font << /Sound {sound} /Broken {broken} >>"
    if scan:
        entries = f"/Subtype /Image /Width {scan.width} /Height {scan.height} /Filter /FlateDecode"
        pixels = zlib.compress(scan.convert("L").tobytes())
        image = add_object(f"{entries} /ColorSpace /DeviceGray /BitsPerComponent 8", pixels)
        resources += f" /XObject << /Scan {image} >>"
    annotations = ""
    if annotation:
        entries = f"/Subtype /Form /BBox [0 0 200 20] /Resources << {resources} >>"
        appearance = add_object(entries, show_text([annotation[1]], 4, 6).encode())
        annotations = add_object(
            f"/Type /Annot {annotation[0]} /F 4 /Rect [100 254 300 274] /AP << /N {appearance} >>"
        )
    pages = [
        add_object(
            f"/Type /Page /Parent 2 0 R /MediaBox [0 0 420 300] /Rotate {rotation}"
            f" /Resources << {resources} >> /Contents {add_object('', content.encode())}"
            f" /Annots [{'' if index else annotations}]"
        )
        for index, content in enumerate(contents)
    ]
    form = f"/AcroForm << /Fields [{annotations}] >>" if "/Widget" in str(annotation) else ""
    objects[0] = f"<< /Type /Catalog /Pages 2 0 R {form} >>".encode()
    objects[1] = f"<< /Type /Pages /Count {len(pages)} /Kids [{' '.join(pages)}] >>".encode()
    body, table = b"%PDF-1.7\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += b"%d 0 obj\n%s\nendobj\n" % (number, content)
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF"
    path.write_bytes(body + (table + trailer).encode())
    return str(path)
