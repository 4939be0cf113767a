"""The most tokens that an image, a file or a very long text can come to.

An image goes by its dimensions. A file or a text is counted by the vendor, which is free. A PDF that the vendor does
not count goes by its pages and their text. Whatever cannot be measured gets the highest figure that is possible.
"""

import asyncio
import base64
import hashlib
import io
import logging
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

LONG_TEXT_CHARACTERS = 32_000
# The vendors that cut an image into tiles charge less than the base. Those that cut it into patches charge one token
# for 28 pixels square, or up to 2.46 for 32 pixels square.
IMAGE_BASE_TOKENS = 4_000
PATCH_PIXELS = 28
TOKENS_PER_PATCH = 2
LARGEST_IMAGE_TOKENS = 50_000
# The vendors read each page of a PDF as its text and as an image.
PAGE_IMAGE_TOKENS = 4_000
# A count is the vendor's estimate, and that of a file is made without the request's settings for its resolution.
COUNT_MARGINS = {"text": 1.1, "file": 2}
REMEMBERED_SIZES = 100_000

# pypdf logs every flaw that it finds in a file.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Attachment:
    """`data` is a text itself, the base64 of an image or a file, or the address of one that is not in the request."""

    kind: Literal["image", "file", "text"]
    media_type: str
    data: str

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(f"{self.kind} {self.media_type} {self.data}".encode(errors="backslashreplace")).digest()

    @property
    def is_countable(self) -> bool:
        """Whether it is a text or a PDF. The latter starts with `%PDF`, which is this in base64."""
        return self.kind == "text" or self.data.startswith("JVBER")

    @property
    def content(self) -> io.BytesIO:
        return io.BytesIO(base64.b64decode(self.data, altchars=b"-_"))


@dataclass(frozen=True)
class ImageTokens:
    """The least and the most that one model is taken to charge for an image."""

    least: int = IMAGE_BASE_TOKENS
    most: int = LARGEST_IMAGE_TOKENS


Counter = Callable[[Attachment], Awaitable[int | None]]


class Sizes:
    """For one model. A file that cannot be measured is assumed to fill its `window`."""

    def __init__(self, window: int, images: ImageTokens) -> None:
        self._window = window
        self._images = images
        self._tokens: OrderedDict[bytes, int] = OrderedDict()

    def is_known(self, attachment: Attachment) -> bool:
        return attachment.digest in self._tokens

    def correction(self, attachment: Attachment) -> int:
        """What to add to a bound that has counted the attachment's data as text, at a token a byte."""
        as_text = len(attachment.data.encode(errors="replace"))
        unmeasured = {"image": self._images.most, "file": self._window, "text": as_text}[attachment.kind]
        if attachment.kind == "file" and attachment.media_type.startswith("text/"):
            unmeasured = as_text
        return min(self._tokens.get(attachment.digest, unmeasured), unmeasured) - as_text

    async def measure(self, attachment: Attachment, count: Counter) -> None:
        tokens = None
        if attachment.kind != "image" and (counted := await count(attachment)):
            tokens = math.ceil(counted * COUNT_MARGINS[attachment.kind])
        elif attachment.kind != "text":
            # The parsers raise errors of many kinds for a damaged file, and all of them mean that its size is unknown.
            with suppress(Exception):
                tokens = await asyncio.to_thread(self._image if attachment.kind == "image" else self._pdf, attachment)
        if tokens:
            self._tokens[attachment.digest] = tokens
        if len(self._tokens) > REMEMBERED_SIZES:
            self._tokens.popitem(last=False)

    def _image(self, attachment: Attachment) -> int:
        from PIL import Image

        with Image.open(attachment.content, formats=("PNG", "JPEG", "WEBP", "GIF")) as image:
            patches = math.prod(math.ceil(side / PATCH_PIXELS) for side in image.size)
        return self._images.least + TOKENS_PER_PATCH * patches

    def _pdf(self, attachment: Attachment) -> int:
        from pypdf import PdfReader

        tokens = 0
        for page in PdfReader(attachment.content).pages:
            tokens += max(PAGE_IMAGE_TOKENS, self._images.least) + len(page.extract_text().encode(errors="replace"))
            if tokens >= self._window:
                break
        return tokens
