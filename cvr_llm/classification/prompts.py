"""Prompt templates for the encoder, and prompts for the language and vision models.

The calibration and the reply cache depend on their exact wording.
"""

from cvr_llm.media.files import MediaType

# The templates of GPT4Vis.
PAPER_TEMPLATES: dict[MediaType, str] = {
    "image": "A photo of a {}.",
    "video": "A video of a person {}.",
    "shape": "A point cloud depth map of a {}.",
}
SHADED_TEMPLATE = "An untextured 3D model of a {}."
DOMAIN_SUFFIX = "from a collection of {}."

# {media type: {style: templates}}. A file's style is the key that is most similar to it.
TEMPLATES_BY_STYLE: dict[MediaType, dict[str, list[str]]] = {
    "image": {
        "a photo": [PAPER_TEMPLATES["image"], "{}"],
        "a blurry satellite image of land": [
            "an aerial view of {}.",
            "a centered satellite photo of {}.",
        ],
        "a close-up photo of a texture": ["a {} texture.", "a {} pattern."],
    },
    "video": {
        "a video": [PAPER_TEMPLATES["video"], "a video of {}.", "a photo of a person doing {}."]
    },
    "shape": {"a 3D model": [SHADED_TEMPLATE, "A grey 3D render of a {}.", "A CAD model of a {}."]},
}

# The first template of each image style other than "a photo".
NON_PHOTO_TEMPLATES = [templates[0] for templates in list(TEMPLATES_BY_STYLE["image"].values())[1:]]

# Generic categories. They compete with the labels for "none of these", and tag embeddings are
# centered on their mean.
BACKGROUND_VOCABULARY = """
    animal bird fish insect reptile mammal pet plant flower tree fruit vegetable food drink person
    face crowd clothing shoe jewellery toy tool machine device appliance instrument weapon vehicle
    aircraft boat furniture container building room street landscape water sky sign logo document
    screenshot diagram artwork statue pattern ornament equipment object
""".split()  # noqa: SIM905

DESCRIPTION_LIST_REQUEST = (
    'Write {count} different sentences that describe what "{label}" looks like in {domain}. Name'
    " it in each, mention only what can be seen, and keep each under 25 words. Write one a line"
    " and nothing else."
)
SINGLE_DESCRIPTION_REQUEST = (
    'In one short sentence, describe what "{label}" looks like in {domain}.'
)
DESCRIPTION_PREFIXES = [
    "A {label} is",
    "A photo of a {label}, which has",
    "The {label} looks like",
    "You can recognise a {label} by its",
    "The colour of a {label} is",
    "The shape of a {label} is",
    "A close-up of a {label} shows",
    "From a distance, a {label} appears",
    "A typical {label} has",
    "The surface of a {label} is",
    "The most striking feature of a {label} is",
    "A picture of a {label} with",
    "This image shows a {label}, a",
    "A {label} is usually seen",
    "Around a {label} there is often",
    "The main parts of a {label} are",
    "Seen from above, a {label} is",
    "The size of a {label} is",
    "Unlike similar things, a {label} has",
    "In this photograph, the {label} stands out with",
]

MEDIA_PREAMBLES: dict[MediaType, str] = {
    "image": "This is a picture.",
    "video": "These are frames of one video.",
    "shape": "These are views of one 3D object.",
}
RANKING_QUESTION = (
    "{preamble} Which of these categories does it show?\n{labels}\n"
    "Answer with the best {count}, best first, exactly as listed."
)
CATEGORY_QUESTION = "{preamble} What does it show?{hint} Answer with its category."
PRESENCE_QUESTION = '{preamble} Does it show "{label}"? Answer Yes or No.'
