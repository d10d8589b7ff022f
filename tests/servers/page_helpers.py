"""Playwright helpers for the report and review pages."""

import re
from pathlib import Path

from playwright.sync_api import expect

from cvr_llm.storage import corrections

INJECTION_PAYLOAD = '</script><img src=x onerror="document.title=1">{{7*7}}'
ORDER_BY_PATH = "#order=path"  # `image_directory` then has three each of blue, green and red.

# The minimum WCAG contrast ratio of any visible text. `getLuminance` includes the offset of 0.05.
_GET_MIN_CONTRAST = """() => {
  const parseColor = (color) => color.match(/[\\d.]+/g).map(Number);
  const toLinear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  function getLuminance(color) {
    const [red, green, blue] = parseColor(color).map(toLinear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  }
  function getBackgrounds(element) {
    const { backgroundColor, backgroundImage } = getComputedStyle(element);
    const opaqueColors = (backgroundImage + backgroundColor).match(/rgb\\(.*?\\)/g);
    return opaqueColors ?? getBackgrounds(element.parentElement);
  }
  const getContrasts = (element) => getBackgrounds(element).map((background) => {
    const ratio = getLuminance(getComputedStyle(element).color) / getLuminance(background);
    return Math.max(ratio, 1 / ratio);
  });
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  const textElements = [...document.body.querySelectorAll("*")]
    .filter((element) => element.checkVisibility() && hasText(element));
  return Math.min(...textElements.flatMap(getContrasts));
}"""
_HAS_HORIZONTAL_OVERFLOW = """() => [...document.querySelectorAll("html, main, nav, aside, dialog")]
  .some((element) => element.scrollWidth > element.clientWidth)"""


def assert_accessible_layout(tab):
    """Check color scheme, WCAG AA contrast and horizontal overflow at three viewport widths."""
    for scheme, width in (("light", 1280), ("dark", 850), ("dark", 340)):
        tab.emulate_media(color_scheme=scheme)
        tab.set_viewport_size({"width": width, "height": 720})
        background = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        red = int(background.removeprefix("rgb(").split(",")[0])
        assert (red < 64) == (scheme == "dark")
        assert tab.evaluate(_GET_MIN_CONTRAST) >= 4.5
        assert not tab.evaluate(_HAS_HORIZONTAL_OVERFLOW)
    tab.set_viewport_size({"width": 1280, "height": 720})


def get_natural_width(image):
    """Wait until the <img> locator `image` is decoded, and return its width in pixels."""
    return image.evaluate("image => image.decode().then(() => image.naturalWidth)")


def get_tile_names(tab):
    return tab.locator(".tile").evaluate_all("tiles => tiles.map((tile) => tile.title)")


def get_tile(tab, stem):
    return tab.locator(f'.tile[title$="{stem}.png"]')


def press_keys(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def wait_until_loaded(tab, file_count=9):
    expect(tab.locator("#count")).to_contain_text(f"of {file_count} decided")
    expect(tab.locator(".tile").first).to_be_attached()
    return tab


def expect_decided_count(tab, count):
    expect(tab.locator("#count")).to_have_text(re.compile(f"^{count} of"))


def expect_tile_labels(tab, *labels):
    """Expect three consecutive tiles for each of `labels`."""
    expect(tab.locator(".tile b")).to_have_text([label for label in labels for _ in range(3)])


def read_stored_labels():
    """Return the labels of each stored correction, by file stem."""
    return {
        Path(correction.path).stem: set(correction.labels)
        for correction in corrections.read_corrections()
    }


def build_metrics(accuracies, differences):
    """Build an evaluation's metrics.

    Args:
        accuracies: Top-1 accuracy in percent, by method.
        differences: (value, low, high), by pair of methods such as "b - a".
    """

    def build_estimate(value, low, high):
        return {"top1": {"value": value, "low": low, "high": high, "n": 200}}

    return {
        "protocol": "",
        "methods": {
            method: build_estimate(value, value - 5, value + 5)
            for method, value in accuracies.items()
        },
        "differences": {pair: build_estimate(*values) for pair, values in differences.items()},
        "paper": {},
        "work": {method: {"failed": 0, "unparsed": 0} for method in accuracies},
    }
