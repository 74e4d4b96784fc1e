"""An e-mail as text: its headers, its body and its attachments."""

from collections.abc import Callable, Iterator
from email import message_from_bytes, policy
from email.message import EmailMessage
from pathlib import PurePath

from fanfold.data.readers.document import Document, of_text
from fanfold.data.readers.reading import Unreadable
from fanfold.data.readers.web_page import markdown

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")
_SIGNATURES = ("pgp-signature", "pkcs7-signature", "x-pkcs7-signature")


def read_document(content: bytes, read_attached: Callable[[str, bytes], Document]) -> Document:
    gaps: list[str] = []

    def blocks(part: EmailMessage) -> Iterator[str]:
        kind, name = part.get_content_type(), part.get_filename() or ""
        if kind == "message/rfc822":
            yield from ("[Attached message]", _headers(inner := part.get_content()))
            yield from blocks(inner)
        elif part.is_multipart():
            parts = [each for each in part.iter_parts() if isinstance(each, EmailMessage)]
            if kind == "multipart/alternative":
                # The last form is the richest, so it has the tables.
                parts = [each for each in parts if each.get_body()][-1:] or parts
            for each in parts:
                yield from blocks(each)
        elif kind.startswith("image/") and part["Content-ID"] and not part.is_attachment():
            yield f"[Picture {name}]" if name else "[Picture]"
        elif part.get_content_subtype() not in _SIGNATURES:
            yield from [f"[Attachment {name}]"] if name else ()
            try:
                document = _content(part, name, read_attached)
            except Unreadable as refusal:
                gaps.append(f"its attachment {name or kind} is missing: {refusal}")
                yield f"[It is missing: {refusal}.]"
            else:
                gaps.extend(f"in its attachment {name}, {gap}" for gap in document.gaps)
                yield document.text

    message = message_from_bytes(content, policy=policy.default)
    if not (headers := _headers(message)):
        raise Unreadable("this is not an e-mail, since it has no sender, date or subject")
    text = "\n\n".join(filter(None, [headers, *blocks(message)]))
    return Document(of_text(text.replace("\r\n", "\n")).text, gaps)


def _headers(message: EmailMessage) -> str:
    return "\n".join(f"{name}: {each}" for name in _HEADERS for each in message.get_all(name, ()))


def _content(part: EmailMessage, name: str, read: Callable[[str, bytes], Document]) -> Document:
    content = part.get_payload(decode=True)
    assert isinstance(content, bytes)
    if part.get_content_maintype() != "text":
        return read(PurePath(name).suffix.lower(), content)
    try:
        charset = part.get_content_charset("us-ascii")
        text = content.decode("utf-8" if charset == "us-ascii" else charset)
    except (LookupError, UnicodeDecodeError):
        raise Unreadable("its text is not in the encoding that it declares") from None
    return Document((markdown(text) if part.get_content_subtype() == "html" else text).strip())
