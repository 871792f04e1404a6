"""Making text that a user controls fit to be shown."""


def one_line(raw: bytes | str, limit: int = 200) -> str:
    """Printable and short: no escape sequences, line breaks or changes of writing direction."""
    text = raw.decode(errors="replace") if isinstance(raw, bytes) else raw
    text = " ".join(text.replace("\0", " ").split())
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    return "".join(character if character.isprintable() else "?" for character in text)
