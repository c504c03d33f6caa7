"""Makes the tests' playbook runs start sooner. Python imports this file at start-up, since Fleet puts it on PYTHONPATH.

Every playbook compiles the collection and the report's templates again, and every task compiles its module's zip
again on every host. This file keeps the compiled code, keyed by the source, in the folder FLEETCHECK_TEST_BYTECODE.
It also hands the collection's modules over to tests/support/fork_server.py.
It does nothing in the demo and the benchmarks, which lack the variables. The tests of the install routes leave it out.
"""

import _imp
import atexit
import builtins
import gc
import marshal
import os
import sys

_FOLDER = os.environ.get("FLEETCHECK_TEST_BYTECODE")
_COLLECTION_LOADER = "ansible.utils.collection_loader._collection_finder"
_ARGUMENTS = getattr(sys, "orig_argv", [])[1:]  # Python 3.9 lacks it.
_compile = builtins.compile
_annotations = {}


def _cached(source, make_code):
    """Return the saved code object for `source`. If there is none, make it and save it."""
    text = source.encode() if isinstance(source, str) else source
    path = f"{_FOLDER}/{_imp.source_hash(sys.hexversion, text).hex()}-{len(text)}-{sys.flags.optimize}"
    try:
        with open(path, "rb") as file:
            return marshal.loads(file.read())
    except OSError:
        code = make_code()
    try:
        with open(f"{path}.{os.getpid()}", "wb") as file:
            file.write(marshal.dumps(code))
        os.replace(file.name, path)
    except OSError:
        pass  # Some tests run as another user, or with a full disk.
    return code


def _compile_with_cache(source, filename, *arguments, **keywords):
    caller = sys._getframe(1).f_globals.get("__name__")
    if caller == "typing":  # It compiles each field's annotation, and most of those are alike.
        if source not in _annotations:
            _annotations[source] = _compile(source, filename, *arguments, **keywords)
        return _annotations[source]
    if not str(caller).endswith(("zipimport", _COLLECTION_LOADER, "._core.bytecode")):
        return _compile(source, filename, *arguments, **keywords)
    if caller == _COLLECTION_LOADER and "jinja2" in sys.modules:
        sys.modules["jinja2"].BaseLoader.load = _load_template  # By now Ansible has imported Jinja.
    code = _cached(source, lambda: _compile(source, filename, *arguments, **keywords))
    _imp._fix_co_filename(code, filename)  # A module's zip is in a new folder each time.
    return code


def compile_ahead(paths):
    """Fill the cache with these files' code."""
    for path in paths:
        source = path.read_bytes()
        _cached(source, lambda source=source: _compile(source, "", "exec", dont_inherit=True))


def _load_template(loader, environment, name, globals=None):
    """Do what jinja2.BaseLoader.load does, with the cache."""
    source, filename, is_up_to_date = loader.get_source(environment, name)
    key = f"{type(environment).__name__} {name} {filename}\n{source}"
    code = _cached(key, lambda: environment.compile(source, name, filename))
    return environment.template_class.from_code(environment, code, globals or {}, is_up_to_date)


def _is_one_of_our_modules(arguments):
    return any(name in " ".join(arguments[:2]) for name in ("/AnsiballZ_gpu_", "-m ansible_collections.fleetcheck."))


if "FLEETCHECK_TEST_FORK_SERVER" in os.environ and _is_one_of_our_modules(_ARGUMENTS):
    import fork_client

    fork_client.hand_over(_ARGUMENTS)

if _FOLDER:
    builtins.compile = _compile_with_cache
    gc.set_threshold(100_000)  # These processes are short, and most of their objects come from imports.
    atexit.register(gc.freeze)  # Python would search them all for garbage as it exits.
