"""What turns the document of a released format into that of the next one."""

from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]


def policy_3_to_4(header: Document) -> Document:
    """Format 3 reads every image as it is, and subtracts no offset from an observation."""
    advisers = [policy_3_to_4(adviser) for adviser in header["advisers"]]
    return header | {"robust": False, "image_axes": None, "offsets": {}, "advisers": advisers}
