import pytest

START = """
    import cupy
    from cupti import cupti
    cuda, records = cupy.cuda.runtime, []
    cupti.activity_register_callbacks(lambda: (1024, 0), records.extend)

    def configure(ordinal=0, count=1):
        config = cupti.ActivityUnifiedMemoryCounterConfig(1)
        config.scope, config.kind, config.device_id, config.enable = [1], [1], [ordinal], [1]
        cupti.activity_configure_unified_memory_counter(config.ptr, count)

    def enable():
        cupti.activity_enable(25)

    def touch():
        module = cupy.cuda.Module()
        module.load(b"sm_90\\n__global__ void invert(u32 *words, u64 count)")
        kernel = module.get_function("invert")
        kernel((1,), (16,), (cuda.mallocManaged(64), 16))
"""


@pytest.mark.parametrize(
    ("steps", "moved"),
    [
        ("configure(); enable(); touch()", 64),
        ("touch(); configure(); enable(); touch()", 0),
        ("configure(); touch(); enable()", 0),
        ("configure(); enable(); touch(); cupti.activity_disable(25); touch()", 64),
        ("configure(ordinal=1); enable(); touch()", 0),
    ],
)
def test_only_what_moves_on_the_traced_gpu_while_enabled_is_seen_once(make_node, on_node, steps, moved):
    flush = "cupti.activity_flush_all(1)"
    assert on_node(make_node(2), START, steps, flush, flush, "print(sum(each.value for each in records))") == str(moved)


def test_wrong_calls_raise(node, on_node):
    code = """
        for words, call in [
            ("result (13)", enable),
            ("result (2)", lambda: configure(ordinal=1)),
            ("1 entries", lambda: configure(count=2)),
            ("no pointer", lambda: cupti.activity_configure_unified_memory_counter(8, 1)),
            ("ValueError", lambda: cupti.activity_enable(24)),
            ("TypeError", lambda: cupti.activity_register_callbacks(None, print)),
            ("AttributeError", lambda: cupti.activity_flush),
            ("AttributeError", lambda: setattr(cupti.ActivityUnifiedMemoryCounterConfig(1), "deviceId", [0])),
        ]:
            with raises(words):
                call()
    """
    on_node(node, START, code)
