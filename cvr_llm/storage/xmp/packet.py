"""Read and edit the text properties of an XMP packet, and preserve all its other nodes."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.dom import XML_NAMESPACE, XMLNS_NAMESPACE, minidom
from xml.dom.minidom import Element
from xml.parsers.expat import ExpatError

from cvr_llm.errors import InputError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_EMPTY_PACKET = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="{_RDF}">
</rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()


class Property(NamedTuple):
    """A top-level XMP property."""

    namespace: str
    qualified_name: str  # The prefix is used only to create the property.
    array_type: str | None = None  # "Bag", "Seq" or "Alt"

    @property
    def local_name(self) -> str:
        return self.qualified_name.partition(":")[2]


class XmpPacket:
    """An XMP document, edited in place through the DOM.

    Raises:
        InputError: `content` is not XMP.
    """

    def __init__(self, content: bytes = _EMPTY_PACKET) -> None:
        try:
            self._document = minidom.parseString(content)  # Expat limits entity expansion.
            roots = self._document.getElementsByTagNameNS(_RDF, "RDF")
        except (ExpatError, LookupError, ValueError, RecursionError) as error:
            raise InputError(f"Invalid XML ({error}).") from error
        if self._document.doctype or not roots:
            raise InputError("Invalid XMP: expected an rdf:RDF element, and no DOCTYPE.")
        self._root: Element = roots[0]

    def get_values(self, field: Property) -> list[str] | None:
        """Return the items of an array or the one value of a text, or None if `field` is absent."""
        if (description := self._find_description(field)) is None:
            return None
        if (element := _find_child(description, field.namespace, field.local_name)) is None:
            return [description.getAttributeNS(field.namespace, field.local_name)]
        array = _find_array(element)
        return list(map(_get_text, _get_children(array) if array else [element]))

    def set_values(self, field: Property, values: Sequence[str]) -> None:
        """Set `field`, or delete it if `values` is empty. Items that stay keep their nodes."""
        if list(values) == (self.get_values(field) or []):
            return
        description = self._find_description(field)
        element = description and _find_child(description, field.namespace, field.local_name)
        array = element and _find_array(element)
        if array and values and field.array_type != "Alt":
            new_values = list(values)
            for item in _get_children(array):
                if _get_text(item) in new_values:
                    new_values.remove(_get_text(item))
                else:
                    _remove_child(array, item)
            self._append_items(array, new_values)
            return
        if description and element:
            _remove_child(description, element)
        elif description:
            description.removeAttributeNS(field.namespace, field.local_name)
        if values:
            self._create_property(field, values)
        if description and _is_empty(description):
            _remove_child(self._root, description)

    def to_bytes(self) -> bytes:
        """Serialize the packet as UTF-8."""
        lines = ['<?xml version="1.0" encoding="UTF-8"?>'] if self._document.version else []
        lines += (node.toxml() for node in self._document.childNodes)
        # minidom writes a carriage return unescaped, which a parser would read as a line feed.
        return "\n".join([*lines, ""]).replace("\r", "&#xD;").encode()

    def _find_description(self, field: Property) -> Element | None:
        """Return the rdf:Description that has `field`, as an attribute or as a child."""
        name = field.namespace, field.local_name
        matches = [node for node in _get_children(self._root) if node.hasAttributeNS(*name)]
        for description in _get_children(self._root):
            children = _get_children(description)
            matches += (description for node in children if _get_name(node) == name)
        if len(matches) > 1:
            raise InputError(f"Invalid XMP: {field.qualified_name} occurs {len(matches)} times.")
        return matches[0] if matches else None

    def _create_property(self, field: Property, values: Sequence[str]) -> None:
        """Add `field` in a new rdf:Description, where its prefix cannot conflict with another."""
        subjects = (node.getAttributeNS(_RDF, "about") for node in _get_children(self._root))
        subject = next(filter(None, subjects), "")  # All descriptions must have the same one.
        description = self._append_element(self._root, _RDF, "rdf:Description")
        if self._root.prefix != "rdf":
            description.setAttributeNS(XMLNS_NAMESPACE, "xmlns:rdf", _RDF)
        prefix = field.qualified_name.partition(":")[0]
        description.setAttributeNS(XMLNS_NAMESPACE, f"xmlns:{prefix}", field.namespace)
        description.setAttributeNS(_RDF, "rdf:about", subject)
        element = self._append_element(description, field.namespace, field.qualified_name)
        if field.array_type:
            array = self._append_element(element, _RDF, f"rdf:{field.array_type}")
            self._append_items(array, values)
        else:
            element.appendChild(self._document.createTextNode(values[0]))

    def _append_items(self, array: Element, values: Sequence[str]) -> None:
        for value in values:
            item = self._append_element(array, _RDF, f"{array.prefix}:li" if array.prefix else "li")
            item.appendChild(self._document.createTextNode(value))
            if array.localName == "Alt":
                item.setAttributeNS(XML_NAMESPACE, "xml:lang", "x-default")

    def _append_element(self, parent: Element, namespace: str, name: str) -> Element:
        element = self._document.createElementNS(namespace, name)
        parent.appendChild(element)
        parent.appendChild(self._document.createTextNode("\n"))
        return element


def _get_name(element: Element) -> tuple[str | None, str | None]:
    return element.namespaceURI, element.localName


def _get_children(element: Element) -> list[Element]:
    return [node for node in element.childNodes if isinstance(node, Element)]


def _find_child(element: Element, namespace: str, local_name: str) -> Element | None:
    children = _get_children(element)
    return next((node for node in children if _get_name(node) == (namespace, local_name)), None)


def _find_array(element: Element) -> Element | None:
    """Return the array in a property's `element`, or None if it holds only text."""
    match _get_children(element):
        case []:
            return None
        case [array] if array.namespaceURI == _RDF and array.localName in ("Bag", "Seq", "Alt"):
            return array
    raise InputError(f"Unsupported XMP: expected text or an array in {element.tagName}.")


def _get_text(element: Element) -> str:
    """Return the text of `element`, which is in its rdf:value if it has qualifiers."""
    value, *_ = *element.getElementsByTagNameNS(_RDF, "value"), element
    return "".join(node.data for node in value.childNodes if isinstance(node, minidom.Text))


def _is_empty(description: Element) -> bool:
    namespaces = {namespace for namespace, _ in description.attributes.keysNS()}
    has_content = any(not isinstance(node, minidom.Text) for node in description.childNodes)
    return not has_content and namespaces <= {_RDF, XMLNS_NAMESPACE}


def _remove_child(parent: Element, element: Element) -> None:
    """Remove `element` with the whitespace after it, so that reruns do not grow the file."""
    sibling = element.nextSibling
    if isinstance(sibling, minidom.Text) and sibling.data.isspace():
        parent.removeChild(sibling)
    parent.removeChild(element)
