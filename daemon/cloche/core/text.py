"""Users' text, made fit for a protobuf string."""


def clean(text: str) -> str:
    """Replace lone surrogates, which JavaScript strings and undecodable file names can hold."""
    return text.encode(errors="replace").decode()


def shorten(text: str, characters: int) -> str:
    """Keep the start of `text`, and say how much is gone."""
    if len(text) <= characters:
        return text
    return f"{text[:characters]}… ({len(text) - characters} more characters)"
