"""What was ordered: how names, versions and sizes are stated, and what matches them."""

from __future__ import annotations

import re
from typing import Union

from .input import BadInput, parse_bytes, parse_size, shown
from .threshold import model_words
from .units import GIB, MIB, TIB

Approved = Union[str, list[str]]  # one value, or any of several
MOST_APPROVED = 100

_BRAND_WORDS = {"nvidia", "tesla", "geforce", "quadro", "tensor", "core", "gpu", "generation"}
# With one of these the name is that of another product.
_VARIANTS = {"d", "ti", "super", "laptop", "ada", "pro"}
# A card has less than its name says, as ECC takes a sixteenth of GDDR memory and firmware a little of any.
_LEAST_OF_STATED, _MOST_OF_STATED = 0.92, 1.04


def _approved(value: object, name: str, separators: str) -> list[str]:
    items = value if isinstance(value, (list, tuple)) else [value]
    for item in items:
        if isinstance(item, float):
            raise BadInput(f"{name} was read as the number {item}, which drops trailing zeros. Put it in quotes.")
        if isinstance(item, (bool, dict, list)):
            raise BadInput(f"{name} has {shown(item)}; give text, or a list of texts.")
    words = [word.strip(" []'\"") for item in items for word in re.split(separators, str(item))]
    words = list(dict.fromkeys(filter(None, words)))
    if len(words) > MOST_APPROVED:
        raise BadInput(f"{name} has {len(words):,} values; the most is {MOST_APPROVED}.")
    return words


def _one_or_all(words: list[str]) -> Approved | None:
    return words[0] if len(words) == 1 else words or None


def approved_versions(value: object, name: str) -> Approved | None:
    versions = _approved(value, name, r"[,;\s]+")
    for version in versions:
        if not re.fullmatch(r"[0-9A-Za-z]+(\.[0-9A-Za-z]+)*", version):
            raise BadInput(
                f"{name} has {shown(version)}; write a version, or its first parts, such as 580 or 580.65.06."
            )
    return _one_or_all(versions)


def approved_names(value: object, name: str) -> Approved | None:
    names = [" ".join(text.split()) for text in _approved(value, name, "[,;]")]
    for text in names:
        if not set(model_words(text)) - _BRAND_WORDS:  # It would match everything.
            raise BadInput(f"{name} has {shown(text)}, which names nothing in particular.")
    return _one_or_all(names)


def approved_list(approved: Approved) -> list[str]:
    return [approved] if isinstance(approved, str) else approved


def format_approved(approved: Approved) -> str:
    return " or ".join(approved_list(approved))


def matches_version(actual: str | None, approved: Approved) -> bool:
    """By whole parts and without leading zeros, so that 580.65.6 matches 580.65.06, and 58 does not."""

    def parts(text: str) -> list[str]:
        return [part.lstrip("0") for part in model_words(text)]

    return bool(actual) and any(
        parts(actual or "")[: len(parts(each))] == parts(each) for each in approved_list(approved)
    )


def size_with_unit(value: object, name: str) -> str:
    """Kept as text, so that a finding can repeat it as it was typed."""
    text = " ".join(str(value).split())
    if not re.fullmatch(r"[\d.]+ ?[kmgt]i?b?", text, flags=re.IGNORECASE):
        raise BadInput(f"{name} is {shown(value)}; give an amount with its unit, such as 80GB or 2TB.")
    parse_bytes(text, name, MIB, 1024 * TIB)
    return text


def size_in_bytes(stated: str) -> int:
    return parse_size(stated).bytes or 0


def is_gpu_memory_of(actual_bytes: int | None, stated_bytes: int) -> bool:
    return _LEAST_OF_STATED * stated_bytes <= (actual_bytes or 0) <= _MOST_OF_STATED * stated_bytes


def _name_words(text: str) -> set[str]:
    """With "80 GB" and "RTX4090" spelt as the driver spells them."""
    text = re.sub(r"(\d) ?gi?b?\b", r"\1gb", re.sub(r"\brtx(?=\w)", "rtx ", text.lower()))
    return set(model_words(re.sub(r"\b[hd]gx\b", "sxm", text.replace("pci-e", "pcie")))) - _BRAND_WORDS


def is_sxm(name: str | None) -> bool:
    """From Hopper on, the driver names only the form factors other than SXM."""
    words = _name_words(name or "")
    unnamed = words.isdisjoint(("pcie", "nvl")) and any(re.fullmatch(r"[hb]\d{2,3}", word) for word in words)
    return unnamed or any(word.startswith("sxm") for word in words)


def is_named_with_memory(name: str | None, stated_bytes: int) -> bool:
    return f"{stated_bytes / GIB:g}gb" in _name_words(name or "")


def is_model(actual: str | None, memory_bytes: int | None, approved: Approved) -> bool:
    """Every word that was stated must be a whole word of the name, or be true of the card though its name omits it."""
    has = _name_words(actual or "")

    def is_unsaid(kind: str) -> bool:
        return not any(each.startswith(kind) for each in has)

    def holds(word: str) -> bool:
        if word in has:
            return True
        if size := re.fullmatch(r"(\d+)gb", word):
            return is_gpu_memory_of(memory_bytes, int(size[1]) * GIB)
        if re.fullmatch(r"sxm\d?", word):
            return is_sxm(actual) and (word == "sxm" or is_unsaid("sxm"))
        if re.fullmatch(r"hbm\d?e?", word):
            # HBM3 is what tells the usual H100 SXM's name from those of the cards with HBM2e.
            tells_apart = word.startswith("hbm3") and "nvl" not in has and not has.isdisjoint(("h100", "pcie"))
            return word == "hbm" or (is_unsaid("hbm") and not tells_apart)
        return word == "pcie" and not is_sxm(actual)

    def fits(stated: set[str]) -> bool:
        # An H100 NVL is a PCIe card, but it is not the product that is sold as H100 PCIe.
        variants = _VARIANTS | ({"nvl"} if "pcie" in stated else set())
        return all(map(holds, stated)) and variants.isdisjoint(has - stated)

    return bool(actual) and any(fits(_name_words(each)) for each in approved_list(approved))
