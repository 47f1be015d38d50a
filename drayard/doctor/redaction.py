"""Taking secrets out of objects and logs.

A secret may be under any key of a part that Drayard passes on unread, so there a value stays only
if its key is known to be harmless. What is taken out of an object is also taken out of every text,
since an error may quote it.
"""

import re
from typing import Any

REDACTED = "REDACTED"

_FREE_FORM = {"config", "parameters", "fill", "data", "volumeattributes", "mountoptions", "env"}
_NEVER_HARMLESS = {"args", "command", "headers", "httpheaders"}
_HARMLESS = {
    *("apiversion", "kind", "driver", "requests", "source", "name", "image", "fieldpath"),
    *("type", "cniversion", "ifname", "master", "mode", "mtu", "vlan", "mac", "ips", "network"),
    *("subnet", "range", "rangestart", "rangeend", "gateway", "gw", "dst", "address"),
    *("mountpath", "devicepath", "fstype", "size", "device-class", "throughput", "iops"),
}
_SECRET_NAME = (
    r"pass(?:word|phrase|wd|code)|secret|token|credential|authorization|psk"
    r"|(?:api|private|access|auth|encryption)[-_]?key"
)
_SECRET_KEY = re.compile(_SECRET_NAME, re.IGNORECASE)
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"(-----BEGIN [A-Z ]{1,40}-----).*?(?=-----END |\Z)",
        r"(\b(?:bearer|basic) )[\w.~+/=-]{8,}",
        r"()\beyJ[\w-]{8,}\.[\w.-]{8,}",
        r"(://)[^\s/]{1,512}(?=@)",
        r"(https?://[^\s?]{1,512}\?)[^\s\"'`]+",
        rf"""((?:{_SECRET_NAME})[\w-]{{0,32}}\\?["']?\s?[:=]\s?)(?:\\?"[^"]*"|'[^']*'|\S+)""",
    )
]
_WORD = re.compile(r"\\[nrt]|\w+")
_SHORTEST_WORD = 6


class Redactor:
    """Show it every object with `redact`, and only then `scrub` anything."""

    def __init__(self) -> None:
        self._hidden: set[str] = set()
        self._public: set[str] = set()
        """Words that are keys or names too. They would be missed, and are no secret."""

    def redact(self, value: Any, *, free_form: bool = False) -> Any:
        return self._walk(value, "", free_form, secret=False)

    def scrub(self, value: Any) -> Any:
        """A text, or each text in a tree."""
        if isinstance(value, dict):
            return {key: self.scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.scrub, value))
        if not isinstance(value, str):
            return value
        for pattern in _PATTERNS:
            value = pattern.sub(rf"\1{REDACTED}", value)
        return _WORD.sub(lambda word: REDACTED if self._is_hidden(word[0]) else word[0], value)

    def _is_hidden(self, word: str) -> bool:
        return word in self._hidden and word not in self._public

    def _walk(self, value: Any, key: str, free_form: bool, *, secret: bool) -> Any:
        name = key.rpartition("/")[2].lower()
        secret = secret or name in _NEVER_HARMLESS or bool(_SECRET_KEY.search(key))
        if isinstance(value, list):
            return [self._walk(item, key, free_form, secret=secret) for item in value]
        if name == "env" and not free_form and _is_a_flag(value):
            return value
        free_form = free_form or name in _FREE_FORM
        if isinstance(value, dict):
            self._public.update(word for each in value for word in _WORD.findall(str(each)))
            return {
                str(each): self._walk(item, str(each), free_form, secret=secret)
                for each, item in value.items()
            }
        if value is None or isinstance(value, bool):
            return value
        words = _WORD.findall(str(value))
        if secret or (free_form and name not in _HARMLESS):
            is_named = bool(_SECRET_KEY.search(key))
            self._hidden.update(word for word in words if _is_telling(word, is_named))
            return REDACTED
        if name in ("name", "namespace", "component", "type"):
            self._public.update(words)
        return value


def _is_a_flag(variable: object) -> bool:
    """In one of Drayard's own pods. A user's, such as a Dataset's fill, is free-form."""
    name = str(variable.get("name")) if isinstance(variable, dict) else ""
    return name.startswith("DRAYARD_") and not _SECRET_KEY.search(name)


def _is_telling(word: str, of_named_secret: bool) -> bool:
    """A short, plain word is in every log for other reasons."""
    is_mixed = not word.isalpha() and not word.isdigit()
    return len(word) >= (4 if is_mixed or of_named_secret else _SHORTEST_WORD)
