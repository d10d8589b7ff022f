"""Seeded invoices, till receipts, forms and prose, as positioned text with the expected values."""

import random
import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.accuracy.forms.values import (
    FOLD_COUNT,
    RARE_FIELDS,
    VOCABULARY,
    Value,
    ValueFactory,
)

PAGE_WIDTH, FONT_SIZE = 720, 9  # in points
CHARACTER_WIDTH = 0.56  # in font sizes
_MARGIN = 30
_TUNING_STYLES = ["inline", "inline", "columns", "columns", "stacked", "grid"]
_HELD_OUT_STYLES = ["right_labels", "leaders"]


class Text(NamedTuple):
    text: str
    x: float
    y: float
    size: float
    align: float  # 0 is left, 0.5 is centred and 1 is right
    page: int

    @property
    def width(self):
        return len(self.text) * self.size * CHARACTER_WIDTH


@dataclass
class Form:
    """A generated document."""

    kind: str
    locale: str
    texts: list[Text] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)  # by concept
    # For each line item, the value of each column, and the Text that prints it.
    items: list[dict[str, tuple[Value, Text]]] = field(default_factory=list)
    unscored: set[str] = field(default_factory=set)  # concepts whose presence is debatable
    rare_names: list[str] = field(default_factory=list)  # the rare fields that it may print


def generate_form(seed, locale, is_held_out=False):
    """Return a random document. With `is_held_out`, it may use the reporting styles and fields."""
    generator = random.Random(seed)
    kinds = ["invoice"] * 9 + ["receipt"] * 6 + ["form"] * 6 + ["document"] * 2 * ("en" in locale)
    writer = _Writer(generator, Form(generator.choice(kinds), locale), is_held_out)
    if not is_held_out:
        writer.form.rare_names = list(RARE_FIELDS)[seed % FOLD_COUNT :: FOLD_COUNT]
    getattr(writer, f"write_{writer.form.kind}")()
    return writer.form


class _Writer:
    def __init__(self, generator, form, is_held_out):
        self.random, self.form, self.factory = generator, form, ValueFactory(generator, form.locale)
        self.is_held_out = is_held_out
        self.styles = _TUNING_STYLES + _HELD_OUT_STYLES * 3 * is_held_out
        self.line_height = FONT_SIZE * generator.uniform(1.25, 1.9)
        self.has_gaps = self.flip(0.6 if form.kind == "receipt" else 0.9)
        self.colon = generator.choice([":", ":", " :", ""])
        self.is_upper = self.flip(0.5 if form.kind == "receipt" else 0.15)
        self.left, self.right, self.y, self.page = _MARGIN, PAGE_WIDTH - _MARGIN, _MARGIN, 0

    def flip(self, probability):
        return self.random.random() < probability

    def put(self, text, x, align=0, size=FONT_SIZE):
        self.form.texts.append(Text(text, x, self.y, size, align, self.page))
        return self.form.texts[-1]

    def put_lines(self, text, x, align=0, size=FONT_SIZE):
        for line in text.splitlines():
            self.put(line, x, align, size)
            self.y += self.line_height * (1 + size / FONT_SIZE) / 2

    def skip(self, max_lines=2):
        self.y += self.line_height * self.random.uniform(0.3, max_lines) * self.has_gaps

    def get_label(self, group, concept):
        label = self.factory.translate(VOCABULARY[group][concept]["labels"])
        return label.upper() if self.is_upper else label

    def add_value(self, group, concept):
        self.form.values[concept] = self.factory.make_value(VOCABULARY[group][concept]["value"])
        return self.get_label(group, concept), self.form.values[concept]

    def sample_pairs(self, group, frequency):
        chosen = [
            key
            for key, concept in VOCABULARY[group].items()
            if (self.is_held_out or not concept.get("reporting"))
            and self.flip(concept.get("frequency", frequency))
        ]
        if self.flip(0.5):
            self.random.shuffle(chosen)
        return [self.add_value(group, concept) for concept in chosen]

    def sample_rare_pairs(self, max_count):
        if not self.form.rare_names:
            return []
        pairs = []
        for name in self.random.sample(self.form.rare_names, self.random.randint(1, max_count)):
            self.form.values[name] = self.factory.make_value(RARE_FIELDS[name]["value"])
            pairs.append((self.get_rare_label(name), self.form.values[name]))
        return pairs

    def get_rare_label(self, name):
        label = self.factory.translate(RARE_FIELDS[name]["labels"])
        return label.upper() if self.is_upper else label

    def sample_composed_pairs(self, count):
        """Return English fields such as "pump voltage", of which some share a word."""
        subjects = self.random.sample(VOCABULARY["subjects"].split(), 4)
        pairs = {}
        for _ in range(count * self.form.locale.startswith("en")):
            kind, attributes = self.random.choice(list(VOCABULARY["attributes"].items()))
            name = f"{self.random.choice(subjects)} {self.factory.choose(attributes)}"
            self.form.values[name] = self.factory.make_value(kind)
            pairs[name[0].upper() + name[1:]] = self.form.values[name]
        return list(pairs.items())

    def put_pairs(self, pairs, left, right, style=None):
        """Print labels and values between `left` and `right`."""
        style = style or self.random.choice(self.styles)
        label_width = max((len(label) + 5 for label, _ in pairs), default=0) * 0.62 * FONT_SIZE
        is_flush, has_boxes = self.flip(0.4), self.flip(0.4)
        column, column_count, row_end = 0, max(1, int((right - left) // 210)), self.y
        for label, value in pairs:
            text, row_top = value.text + value.suffix, self.y
            if has_boxes and value.type == "boolean":
                box = "☒" if value.parsed else "☐"
                text, label = (box, label) if self.flip(0.3) else (f"{box} {label}", "")
            if not label:
                self.put_lines(text, left + column * (right - left) / column_count)
            elif style == "inline":
                self.put_lines(f"{label}{self.colon} {text}", left)
            elif style in ("stacked", "grid"):
                x = left + column * (right - left) / column_count
                self.put_lines(f"{label}{self.colon}", x, size=FONT_SIZE * 0.9)
                self.put_lines(text, x)
                self.y += self.line_height * 0.5
            elif style == "right_labels":
                self.put(label + self.colon, left + label_width - 14, 1)
                self.put_lines(text, left + label_width)
            else:
                self.put(label + (" ..." if style == "leaders" else self.colon), left)
                is_short = label_width + len(text) * 0.62 * FONT_SIZE < right - left < 400
                self.put_lines(
                    text, *((right, 1) if is_flush and is_short else (left + label_width,))
                )
            row_end = max(row_end, self.y)
            column = (column + 1) % column_count if style == "grid" else 0
            self.y = row_top if column else row_end
        self.y = row_end

    def put_contact(self, x, align, frequency):
        for label, value in self.sample_pairs("contact", frequency):
            is_phone = value is self.form.values.get("phone")
            is_bare = self.flip(0.6 if "@" in value.text or "www" in value.text else 0.2 * is_phone)
            self.put_lines(value.text if is_bare else f"{label}{self.colon} {value.text}", x, align)

    def put_vendor(self, x, align, has_heading=False):
        if self.flip(0.06):
            return
        label, name = self.add_value("parties", "vendor")
        if has_heading:
            self.put_lines(label + self.colon, x, align)
        size = FONT_SIZE * (1 if has_heading else self.random.choice([1, 1.2, 1.5]))
        text = name.text.upper() if self.is_upper else name.text
        if self.flip(0.2):
            text = "\n".join(
                textwrap.wrap(text, 18, break_long_words=False, break_on_hyphens=False)
            )
        if self.flip(0.2):  # A registration number without a label.
            self.form.unscored.add("registration_number")
            text += self.factory.fill_pattern(" (######-?)|\n(#######-?)|\n######-?| ######-?")
        self.put_lines(text, x, align, size)
        if self.flip(0.85):
            self.put_address("vendor_address", x, align)

    def put_address(self, concept, x, align=0):
        text = self.add_value("parties", concept)[1].text
        if len(text) < 50 and self.flip(0.25):
            text = text.replace("\n", self.random.choice([", ", " · "]))
        self.put_lines(text, x, align)

    def put_customer(self, x, has_heading):
        label, name = self.add_value("parties", "customer")
        if has_heading and self.flip(0.2):
            self.put_lines(f"{label}: {name.text}", x)
        else:
            self.put_lines(f"{label}{self.colon}\n{name.text}" if has_heading else name.text, x)
        if self.flip(0.85):
            self.put_address("customer_address", x)

    def put_title(self, key, x, align=0):
        title = self.factory.get_word(key)
        if key != "application":
            self.form.values["document_type"] = Value(title, "enum", key)
        self.put_lines(title, x, align, FONT_SIZE * self.random.uniform(1, 2))

    def put_columns(self, *writers):
        """Call each of `writers` with its left edge, in two columns."""
        top = bottom = self.y
        for x, write in zip((self.left, PAGE_WIDTH / 2 + 30), writers, strict=True):
            self.y = top
            write(x)
            bottom = max(bottom, self.y)
        self.y = bottom
        self.skip()

    def write_invoice(self):
        header = self.sample_pairs("header", 0.2) + self.sample_composed_pairs(self.flip(0.4))
        header += self.sample_rare_pairs(3)
        has_footer_contact, has_customer = self.flip(0.4), self.flip(0.85)

        def put_vendor(x, align=0, has_heading=False):
            self.put_vendor(x, align, has_heading)
            self.put_contact(x, align, 0.4 * (not has_footer_contact))

        def put_customer(x):
            if has_customer:
                self.put_customer(x, has_heading=self.flip(0.75))

        def put_header(x):
            self.put_pairs(header, x, x + 300)

        def put_shipping(x):
            if has_customer and self.flip(0.4):
                self.put_lines(self.get_label("parties", "shipping_address") + self.colon, x)
                self.put_address("shipping_address", x)

        match self.random.randrange(5):
            case 0:
                self.put_columns(put_vendor, lambda x: self.put_title("invoice", self.right, 1))
                self.put_columns(put_customer, put_header)
            case 1:
                self.put_columns(lambda x: self.put_title("invoice", x), put_vendor)
                self.put_columns(put_customer, put_shipping)
                self.put_pairs(header, self.left, self.right)
            case 2:
                self.put_title("invoice", self.left)
                self.put_pairs(header, self.left, self.right)
                self.skip()
                self.put_columns(lambda x: put_vendor(x, has_heading=True), put_customer)
            case 3:
                self.put_columns(put_vendor, put_header)
                self.put_columns(put_customer, put_shipping)
            case _:
                put_vendor(*self.random.choice([(self.left, 0), (self.right, 1), (360, 0.5)]))
                self.skip()
                put_customer(self.left)
                self.skip()
                self.put_title("invoice", self.left)
                self.put_pairs(header, self.left, self.right)
        self.skip()
        columns = ["description", "quantity", "unit_price", "amount"]
        if self.flip(0.25):
            columns[:2] = columns[1::-1]
        columns = ["code"] * self.flip(0.25) + columns[:3] + ["rate"] * self.flip(0.2) + ["amount"]
        columns = ["description", "amount"] if self.flip(0.15) else columns
        self.put_totals(self.put_items(columns, 3.3), self.random.choice([self.left, 400, 400]))
        self.skip()
        if self.flip(0.15):
            self.page, self.y = self.page + 1, _MARGIN
        self.put_pairs(self.sample_pairs("payment", 0.4), self.left, self.left + 380)
        self.skip()
        self.put_lines(self.factory.get_word("thanks"), self.left)
        self.put_contact(self.left, 0, 0.4 * has_footer_contact)

    def write_receipt(self):
        self.right = 380
        x, align = self.random.choice([(205, 0.5), (205, 0.5), (self.left, 0)])
        if self.flip(0.15):  # A stamp or a handwritten note.
            note = self.factory.make_value(self.factory.choose("code|person")).text.lower()
            self.put_lines(note, self.random.uniform(30, 250), size=FONT_SIZE * 1.4)
            self.skip()
        self.put_vendor(x, align)
        self.put_contact(x, align, 0.3)
        self.skip(1)
        if self.flip(0.6):
            self.put_title("receipt", x, align)
        header = self.sample_pairs("header", 0.12) + self.sample_rare_pairs(2)
        if self.flip(0.4):  # Tills print a date without a label.
            header = [("" if v is self.form.values.get("date") else key, v) for key, v in header]
        is_header_last = self.flip(0.25)
        self.put_pairs([] if is_header_last else header, self.left, self.right, "inline")
        self.skip(1)
        columns = self.factory.choose(
            "description amount|quantity description amount|description quantity unit_price amount"
        )
        self.put_totals(self.put_items(columns.split(), 1.7), self.left)
        self.skip(1)
        if "tax" in self.form.values and self.flip(0.4):
            self.put_tax_summary()
        self.put_pairs(header if is_header_last else [], self.left, self.right, "inline")
        self.put_lines(self.factory.get_word("thanks"), self.left)

    def put_tax_summary(self):
        tax, total = self.form.values["tax"].parsed, self.form.values["total"].parsed
        self.form.unscored |= {"subtotal", "tax_rate"}
        amounts = [self.factory.format_money(amount, False).text for amount in (total - tax, tax)]
        labels = [self.get_label("columns", key) for key in ("rate", "amount")]
        rows = [[*labels, self.get_label("amounts", "tax")], [f"{self.rate}%", *amounts]]
        for row in rows + [[self.get_label("columns", "amount"), *amounts]] * self.flip(0.6):
            for x, text in zip((self.left, 150, 260), row, strict=True):
                self.put(text, x)
            self.y += self.line_height

    def write_form(self):
        self.put_title("application", self.left)
        self.form.unscored |= {*VOCABULARY["parties"], "date", "total", "invoice_number"}
        pairs = self.sample_pairs("form", 0.25) + self.sample_composed_pairs(9)
        pairs += self.sample_rare_pairs(9)
        pairs += [self.add_value("contact", key) for key in ("phone", "email") if self.flip(0.4)]
        self.random.shuffle(pairs)
        middle = self.random.randrange(len(pairs) + 1)
        self.skip()
        if self.flip(0.3):
            parts = (pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :])
            self.put_columns(*(lambda x, p=p: self.put_pairs(p, x, x + 300) for p in parts))
            return
        for part in (pairs[:middle], pairs[middle:]):
            self.put_pairs(part, self.left, self.right)
            self.skip()

    def write_document(self):
        self.form.unscored |= {*VOCABULARY["parties"], "date", "total", "invoice_number"}
        templates = (
            "The {0} is {1}.|The {0} is {1} at present.|Note that the {0} was {1}.|{0}: {1}"
            "|It has a {0} of {1}.|Our records give the {0} as {1}, unless stated otherwise."
        )
        fillers = (
            "Check the {} before use.|See the section on the {} for details.|Keep the {} safe."
        )
        for label, value in self.sample_composed_pairs(12):
            name = label[0].lower() + label[1:]
            if value.type == "boolean":
                del self.form.values[name]
                self.form.unscored.add(name)
                continue
            self.put_lines(self.factory.choose(templates).format(name, value.text), self.left)
            if self.flip(0.5):
                filler = self.factory.choose(fillers).format(self.random.choice(name.split()))
                self.put_lines(filler, self.left)
            if self.flip(0.12):
                self.page, self.y = self.page + 1, _MARGIN

    def put_items(self, columns, max_magnitude):
        """Print a table of line items, and return the sum of their amounts."""
        widths = [2.4 if column == "description" else 1 for column in columns]
        unit, anchors, x = (self.right - self.left) / sum(widths), {}, self.left
        is_flush, has_currency = self.flip(0.75), self.flip(0.4) and self.form.kind == "invoice"
        for column, width in zip(columns, widths, strict=True):
            is_right = is_flush and column not in ("description", "code")
            anchors[column] = (x + unit * width - 14, 1) if is_right else (x, 0)
            x += unit * width
        if self.flip(0.9 if len(columns) > 3 else 0.5):
            for column in columns:
                self.put(self.get_label("columns", column), *anchors[column], FONT_SIZE * 0.9)
            self.y += self.line_height * 1.1
        self.rate, total = self.random.choice([5, 6, 7, 10, 19, 20, 21, 23]), 0
        is_split = self.form.kind == "receipt" and len(columns) > 3 and self.flip(0.5)
        for _ in range(self.random.randint(1, 6)):
            quantity = self.random.choice([1, 1, 1, 2, 2, 3, 4, 5, 10, 12])
            price = round(10 ** self.random.uniform(0, max_magnitude), self.random.randrange(3))
            values = {
                "description": Value(self.factory.get_word("products")),
                "code": Value(self.factory.fill_pattern("??-###|######")),
                "quantity": Value(str(quantity), "integer", quantity),
                "unit_price": self.factory.format_money(price, has_currency),
                "rate": Value(str(self.rate), "number", self.rate, suffix="%"),
                "amount": self.factory.format_money(quantity * price, has_currency),
            }
            self.form.items.append({})
            for column in columns:
                value = values[column]
                text = self.put(value.text + value.suffix, *anchors[column])
                self.form.items[-1][column] = (value, text)
                self.y += self.line_height * (is_split and column == "description")
            self.y += self.line_height
            total += quantity * price
        self.form.unscored |= {"tax_rate"} if "rate" in columns else set()
        return total

    def put_totals(self, total, left):
        pairs, is_receipt = [], self.form.kind == "receipt"

        def add_amount(concept, amount, label_suffix=""):
            self.form.values[concept] = self.factory.format_money(amount)
            label = self.get_label("amounts", concept) + label_suffix
            pairs.append((label, self.form.values[concept]))
            return round(amount, 2)

        def add_tax(amount):
            if self.flip(0.3):
                return add_amount("tax", amount)
            self.form.values["tax_rate"] = Value(f"{self.rate}%", "number", self.rate)
            return add_amount(
                "tax", amount, self.factory.choose(" {}%| ({}%)| {} %").format(self.rate)
            )

        if is_receipt and self.flip(0.3):
            pairs.append((self.factory.get_word("item_count"), Value(str(len(self.form.items)))))
        is_tax_added = self.flip(0.5 if is_receipt else 0.85)
        if self.flip(0.9 if is_tax_added else 0.3):
            add_amount("subtotal", total)
        if self.flip(0.2):
            total -= abs(add_amount("discount", total * self.random.choice([0.05, 0.1, -0.1])))
        if self.flip(0.2) and (self.is_held_out or not is_receipt):
            total += add_amount("tip" if is_receipt else "shipping", self.random.randint(8, 60) / 4)
        charges = [name for name in self.form.rare_names if RARE_FIELDS[name]["value"] == "money"]
        if charges and self.flip(0.3):
            name = self.random.choice([name for name in charges if name not in self.form.values])
            self.form.values[name] = self.factory.format_money(self.random.randint(8, 60) / 4)
            pairs.append((self.get_rare_label(name), self.form.values[name]))
            total += self.form.values[name].parsed
        if is_tax_added:
            total += add_tax(total * self.rate / 100)
        if is_receipt and self.flip(0.4):  # Cash totals are rounded to 5 cents.
            if self.flip(0.6):
                add_amount("total", total)
            rounding = self.factory.format_money(round(total * 20) / 20 - total + 1e-9)
            pairs.append((self.factory.get_word("rounding"), rounding))
            total += rounding.parsed
        add_amount("total", total)
        if is_receipt and self.flip(0.65):
            step = self.random.choice([5, 10, 50])
            add_amount("change", add_amount("cash", (total // step + 1) * step) - total)
            self.form.unscored.add("payment_method")
        if not is_tax_added and self.flip(0.5):
            add_tax(total * self.rate / (100 + self.rate))
        self.skip(1)
        self.form.unscored.add("unit_currency")
        if self.factory.currency_style:
            self.form.values["unit_currency"] = self.factory.make_value("currency")
        style = self.random.choice(["columns"] * 4 + [s for s in self.styles if s != "grid"])
        self.put_pairs(pairs, left, min(left + 350, self.right), style)
