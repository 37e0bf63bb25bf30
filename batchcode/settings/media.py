"""Defines which pictures and PDFs a provider takes, and what it charges for them."""

from typing import NamedTuple

MB = 10**6
PDF_PAGE_TOKENS = 2000  # a provider that reads a PDF itself charges for each page's text and for its picture


class MediaLimits(NamedTuple):
    """Holds a provider's limits on the media of one request. Bytes are counted as they are sent, in base64."""

    request_bytes: int = 256 * MB
    picture_bytes: int = 64 * MB
    pdf_bytes: int = 256 * MB  # of all PDFs together
    pictures: int = 600
    side: int = 65535  # in pixels
    crowd: tuple[int, int] = (600, 65535)  # with more pictures than the first, no side may exceed the second
    patch: int = 32  # the side of the square that is one token
    most_tokens: int = 2500  # for a picture, as a larger one is scaled down
    detail: str = ""  # to ask for, where a picture would otherwise not be scaled down
    counts_pages: bool = False  # of PDFs, as pictures

    def tokens(self, width: int, height: int) -> int:
        return min(self.most_tokens, -(-width // self.patch) * -(-height // self.patch))


OPENAI = MediaLimits(512 * MB, 512 * MB, 50 * MB * 4 // 3, 1500, crowd=(1500, 65535), detail="high")
ANTHROPIC = MediaLimits(32 * MB, 10 * MB, 32 * MB, 600, 8000, (20, 2000), 28, 4784, counts_pages=True)
OLDER_CLAUDE = ANTHROPIC._replace(pictures=100, most_tokens=1568)
DEEPSEEK = MediaLimits(48 << 20, 32 << 20, side=8192, crowd=(14, 4096), most_tokens=384)
MISTRAL = MediaLimits(picture_bytes=10 * MB * 4 // 3, pictures=8, patch=28, most_tokens=3025)
