"""Parses the GPU models, versions and sizes that a site expects, and matches them against what a node reports."""

from __future__ import annotations

import re
from typing import Union

from .input import BadInput, parse_bytes, parse_size, shown
from .threshold import model_words
from .units import GIB, MIB, TIB

Approved = Union[str, list[str]]  # one value, or a list of values that are all acceptable
MOST_APPROVED = 100

_BRAND_WORDS = {"nvidia", "tesla", "geforce", "quadro", "tensor", "core", "gpu", "generation"}
# These words mark a different product: an "RTX 4090 D" is not an "RTX 4090".
_VARIANTS = {"d", "ti", "super", "laptop", "ada", "pro"}
# The range of reported memory that matches a stated size such as 80GB, as a share of that size. A card reports less
# than its stated size: ECC takes a sixteenth of GDDR memory, and firmware takes a little.
_LEAST_OF_STATED, _MOST_OF_STATED = 0.92, 1.04


def _split_values(value: object, name: str, separators: str) -> list[str]:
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


def _as_approved(words: list[str]) -> Approved | None:
    return words[0] if len(words) == 1 else words or None


def approved_versions(value: object, name: str) -> Approved | None:
    versions = _split_values(value, name, r"[,;\s]+")
    for version in versions:
        if not re.fullmatch(r"[0-9A-Za-z]+(\.[0-9A-Za-z]+)*", version):
            raise BadInput(
                f"{name} has {shown(version)}; write a version, or its first parts, such as 580 or 580.65.06."
            )
    return _as_approved(versions)


def approved_names(value: object, name: str) -> Approved | None:
    names = [" ".join(text.split()) for text in _split_values(value, name, "[,;]")]
    for text in names:
        if not set(model_words(text)) - _BRAND_WORDS:  # A name such as "NVIDIA GPU" would match every card.
            raise BadInput(f"{name} has {shown(text)}, which names nothing in particular.")
    return _as_approved(names)


def approved_list(approved: Approved) -> list[str]:
    return [approved] if isinstance(approved, str) else approved


def format_approved(approved: Approved) -> str:
    return " or ".join(approved_list(approved))


def matches_version(actual: str | None, approved: Approved) -> bool:
    """Match a version's leading parts, ignoring leading zeros. 580 and 580.65.6 match 580.65.06, but 58 does not."""

    def parts(text: str) -> list[str]:
        return [part.lstrip("0") for part in model_words(text)]

    if not actual:
        return False
    return any(parts(actual)[: len(wanted)] == wanted for wanted in map(parts, approved_list(approved)))


def size_with_unit(value: object, name: str) -> str:
    """Check a size such as 80GB, and return it as text, so that a finding can quote what the user typed."""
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
    """Split a GPU's name into normalised words. For example, "80 GB" becomes "80gb", and "HGX" becomes "sxm"."""
    text = re.sub(r"(\d) ?gi?b?\b", r"\1gb", re.sub(r"\brtx(?=\w)", "rtx ", text.lower()))
    return set(model_words(re.sub(r"\b[hd]gx\b", "sxm", text.replace("pci-e", "pcie")))) - _BRAND_WORDS


def is_sxm(name: str | None) -> bool:
    """Whether the GPU is an SXM module. From Hopper on, a name with neither PCIe nor NVL in it means SXM."""
    words = _name_words(name or "")
    is_implied = words.isdisjoint(("pcie", "nvl")) and any(re.fullmatch(r"[hb]\d{2,3}", word) for word in words)
    return is_implied or any(word.startswith("sxm") for word in words)


def is_named_with_memory(name: str | None, stated_bytes: int) -> bool:
    return f"{stated_bytes / GIB:g}gb" in _name_words(name or "")


def is_model(actual: str | None, memory_bytes: int | None, approved: Approved) -> bool:
    """Whether the GPU is one of the approved models.

    Each word of the approved name must be in the driver's name for the GPU, or else be true of the card. For example,
    "H100 SXM" matches "NVIDIA H100 80GB HBM3".
    """
    actual_words = _name_words(actual or "")

    def name_omits(kind: str) -> bool:
        return not any(each.startswith(kind) for each in actual_words)

    def is_true_of_card(word: str) -> bool:
        if word in actual_words:
            return True
        if size := re.fullmatch(r"(\d+)gb", word):
            return is_gpu_memory_of(memory_bytes, int(size[1]) * GIB)
        if re.fullmatch(r"sxm\d?", word):
            return is_sxm(actual) and (word == "sxm" or name_omits("sxm"))
        if re.fullmatch(r"hbm\d?e?", word):
            # If an H100 or a PCIe card has HBM3, the driver puts "HBM3" in its name. Otherwise the card has HBM2e. NVL
            # cards are the exception: they have HBM3, though their names do not say so.
            must_be_in_name = (
                word.startswith("hbm3") and "nvl" not in actual_words and not actual_words.isdisjoint(("h100", "pcie"))
            )
            return word == "hbm" or (name_omits("hbm") and not must_be_in_name)
        return word == "pcie" and not is_sxm(actual)

    def fits(stated: set[str]) -> bool:
        # An H100 NVL is a PCIe card, but it is not the product that is sold as H100 PCIe.
        variants = _VARIANTS | ({"nvl"} if "pcie" in stated else set())
        return all(map(is_true_of_card, stated)) and variants.isdisjoint(actual_words - stated)

    return bool(actual) and any(fits(_name_words(each)) for each in approved_list(approved))
