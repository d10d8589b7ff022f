"""The 80 COCO object classes, and matching of labels and English text to them without a model."""

import re

_CLASS_NAMES = """
    person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
    fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
    bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard,
    sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle,
    wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot,
    hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop,
    mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock,
    vase, scissors, teddy bear, hair drier, toothbrush
"""
# DETR's configuration lists ten more, such as "hat" and "window", which have no training boxes.
COCO_CLASSES = [name.strip() for name in _CLASS_NAMES.split(",")]
# Exact synonyms only: a detected "person" is not necessarily a "woman".
_SYNONYMS = {
    "person": ["people", "human"],
    "bicycle": ["bike"],
    "car": ["automobile"],
    "motorcycle": ["motorbike"],
    "airplane": ["aeroplane", "plane"],
    "cow": ["cattle"],
    "tie": ["necktie"],
    "skis": ["ski"],
    "sports ball": ["ball"],
    "tennis racket": ["tennis racquet"],
    "knife": ["knives"],
    "donut": ["doughnut"],
    "couch": ["sofa"],
    "potted plant": ["houseplant"],
    "tv": ["television"],
    "mouse": ["mice", "computer mouse"],
    "remote": ["remote control"],
    "keyboard": ["computer keyboard"],
    "cell phone": ["mobile phone", "smartphone"],
    "refrigerator": ["fridge"],
    "hair drier": ["hair dryer"],
}


def _remove_separators(text: str) -> str:
    return re.sub(r"[\s_-]", "", text)


def _pluralize(noun: str) -> str:
    return noun + ("es" if noun.endswith(("s", "sh", "ch")) else "s")


_CLASS_BY_ALIAS = {
    _remove_separators(alias): name
    for name in COCO_CLASSES
    for noun in (name, *_SYNONYMS.get(name, []))
    for alias in (noun, _pluralize(noun))
}


def match_coco_class(label: str) -> str | None:
    """Return the class that all of `label` names: "dog" for "The Dogs", None for "dog bed"."""
    without_article = re.sub(r"^(an?|the|some) ", "", label.casefold())
    return _CLASS_BY_ALIAS.get(_remove_separators(without_article))


def find_coco_classes(text: str) -> list[str]:
    """Return the classes that `text` mentions, in order. "hot dog" does not match "dog"."""
    words = re.findall(r"\w+", text.casefold())
    class_names = []
    while words:
        word_count = 2 if len(words) > 1 and "".join(words[:2]) in _CLASS_BY_ALIAS else 1
        if name := _CLASS_BY_ALIAS.get("".join(words[:word_count])):
            class_names.append(name)
        del words[:word_count]
    return class_names
