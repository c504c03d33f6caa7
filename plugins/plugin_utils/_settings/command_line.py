"""`-e name=value` ends a value at the first space, and Ansible drops the rest without a word."""

from __future__ import annotations

from collections.abc import Iterable

from ansible.parsing.splitter import split_args

from ...module_utils._core.input import BadInput, shown
from ...module_utils._probes.declarations import THRESHOLDS
from .names import NOTIFY, is_ours


def refuse_cut_values(extra_vars: Iterable[str]) -> None:
    """`extra_vars` has the text of each -e."""
    for text in extra_vars:
        words = [] if text.startswith(("@", "{", "[")) else [word.strip() for word in split_args(text) if word.strip()]
        for word, following in zip(words, words[1:]):
            name, _, value = word.partition("=")
            next_name, equals, _ = following.partition("=")
            if is_ours(word) and "=" not in word and following.startswith("="):
                raise BadInput(f"In -e, the space after {name} makes Ansible drop it. Write {name}=value.")
            if name.lower() == NOTIFY and not (equals and next_name.isidentifier()):
                raise BadInput(f"In -e, a space ends the value of {name}. Put commas between its addresses.")
            # A threshold's bare name is the next entry of a dict, as in gpu_validate_thresholds=a=1 b=2.
            if is_ours(name) and name.lower() != NOTIFY and (not equals or ("=" in value and next_name in THRESHOLDS)):
                raise BadInput(
                    f"In -e, the space after {shown(value)} ends the value of {name}, and {shown(following)} is lost. "
                    f"Leave the space out, or quote the value: -e \"{name}='a, b'\"."
                )
