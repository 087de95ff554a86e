"""What Pascal VOC and CVAT share."""

from pathlib import Path
from xml.etree import ElementTree

from anchorbox.errors import AnchorboxError
from anchorbox.files import read_bytes

FILES_TO_SNIFF = 8


def read_xml(file: Path, root_tag: str) -> ElementTree.Element:
    """The parser fetches no outside entities, and refuses those that expand without bound."""
    content = read_bytes(file).lstrip()
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise AnchorboxError(f"{file} is not readable as XML: {error}") from error
    if root.tag != root_tag:
        for element in root.iter():
            element.tag = element.tag.lower()
    if root.tag != root_tag:
        raise AnchorboxError(f"{file} starts with <{root.tag}>, not <{root_tag}>")
    return root
