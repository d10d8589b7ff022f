"""Create the files that the manual's examples use:
photos/, classes/, invoices/, items.jsonl and film.mp4.

The photographs are scikit-image's samples. The questions and answers are model-labelled.
"""

import json
from pathlib import Path

import av
from PIL import Image, ImageDraw
from skimage import data

# name: (pixels, question, options, index of the correct option)
PHOTOS = {
    "astronaut": (data.astronaut(), "What is her job?", ["chef", "astronaut", "pilot"], 1),
    "cat": (data.chelsea(), "What would it like to eat?", ["fish", "hay", "seeds"], 0),
    "coffee": (data.coffee(), "What is in the cup?", ["milk", "soup", "espresso"], 2),
    "rocket": (data.rocket(), "What happens next?", ["a launch", "a concert", "a race"], 0),
}

with Path("items.jsonl").open("w") as items_file:
    for name, (pixels, question, options, answer) in PHOTOS.items():
        for directory in (Path("photos"), Path("classes", name)):
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(directory / f"{name}.jpg")
        item = {"id": name, "images": [f"photos/{name}.jpg"], "question": question}
        print(json.dumps(item | {"options": options, "answer": [answer]}), file=items_file)

Path("invoices").mkdir(exist_ok=True)
invoice = Image.new("RGB", (640, 300), "white")
text = "Acme Tools Ltd\nInvoice 1042\nDate: 31 January 2024\nTotal: 1,234.50"
ImageDraw.Draw(invoice).text((40, 40), text, "black", font_size=32, spacing=24)
invoice.save("invoices/acme.png")

with av.open("film.mp4", "w") as video:
    stream = video.add_stream("h264", rate=10, width=320, height=240)
    for name, seconds in [("cat", 3), ("rocket", 5), ("coffee", 4)]:
        for _ in range(10 * seconds):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(PHOTOS[name][0])))
    video.mux(stream.encode())
