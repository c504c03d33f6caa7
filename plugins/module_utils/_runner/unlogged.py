"""Keeps a module's options out of the node's system log."""

from __future__ import annotations


def unlogged(module_class: type) -> type:
    """Return a subclass of AnsibleModule that logs nothing.

    Ansible logs every option when a module starts, and a site's check command or NCCL's environment may hold a
    password. Ansible's `no_log` is no use here: it also blanks the option's words wherever they occur in the result.
    """
    return type(module_class.__name__, (module_class,), {"log": lambda *_message, **_details: None})
