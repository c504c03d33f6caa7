import signal

import pytest

START = """
    import ctypes, cupy
    cuda = cupy.cuda.runtime
    UP, DOWN = cuda.memcpyHostToDevice, cuda.memcpyDeviceToHost
    host, back, memory = cuda.hostAlloc(64, 0), cuda.hostAlloc(64, 0), cuda.malloc(64)
    SOURCE = 'extern "C" __global__ void invert(unsigned int *words, unsigned long long count) {}'
    module = cupy.cuda.Module()
    module.load(b"sm_90\\n" + SOURCE.encode())
    invert = module.get_function("invert")

    def round_trip(value):
        ctypes.memset(host, value, 64)
        cuda.memcpyAsync(memory, host, 64, UP, 0)
        cuda.memcpyAsync(back, memory, 64, DOWN, 0)
        cuda.deviceSynchronize()
        return ctypes.string_at(back, 64) == bytes([value]) * 64
"""


def test_every_copy_moves_the_data_but_only_a_wait_promises_it(node, on_node):
    code = """
        assert all(round_trip(value) for value in (1, 2, 3))
        invert((1,), (16,), (memory, 16))
        cuda.memcpyAsync(back, memory, 64, DOWN, 0)
        assert ctypes.string_at(back, 1) == bytes([3])
        cuda.streamSynchronize(0)
        assert ctypes.string_at(back, 64) == bytes([252]) * 64
    """
    on_node(node, START, code)


@pytest.mark.parametrize("way", ["h2d", "d2h"])
def test_every_nth_copy_one_way_is_corrupted(node, on_node, way):
    node.gpu.corrupts_every[way] = 3
    code = f"""
        assert [n for n in range(1, 8) if not round_trip(n)] == [3, 6]
        cuda.memcpy(back, memory, 64, DOWN)
        for _ in range(2):  # The 8th and 9th up: both count, though the second overwrites the first.
            cuda.memcpyAsync(memory, host, 64, UP, 0)
        cuda.memcpy(back, memory, 64, DOWN)
        assert ctypes.string_at(back, 64) != ctypes.string_at(host, 64)
        cuda.memcpy(back, memory, 64, DOWN)
        assert (ctypes.string_at(back, 64) == ctypes.string_at(host, 64)) == {way == "d2h"}
    """
    on_node(node, START, code)


def test_wrong_copies_raise(node, on_node):
    code = """
        for words, arguments in [
            ("direction", (memory, host, 64, DOWN)),
            ("direction", (host, memory, 64, UP)),
            ("direction", (back, host, 64, UP)),
            ("direction", (memory, host, 64, 9)),
            ("overrun", (memory + 1, host, 64, UP)),
            ("overrun", (back + 60, memory, 8, DOWN)),
            ("no allocation", (memory + 64, host, 1, UP)),
            ("no allocation", (0, memory, 1, DOWN)),
            ("TypeError", (memory, host, 64.0, UP)),
            ("TypeError", (memory, host, 64)),
        ]:
            with raises(words):
                cuda.memcpy(*arguments)
            with raises(words):
                cuda.memcpyAsync(*arguments, 0)
    """
    on_node(node, START, code)


def test_freed_memory_is_given_back_and_cannot_be_used(node, on_node):
    code = """
        free = cuda.memGetInfo()[0]
        cuda.free(memory)
        assert cuda.memGetInfo()[0] == free + 64
        cuda.malloc(64)
        for use in (cuda.free, lambda at: cuda.memcpy(at, host, 4, UP), lambda at: invert((1,), (1,), (at, 1))):
            with raises("was freed"):
                use(memory)
        with raises("not the start of device"):
            cuda.free(host)
    """
    on_node(node, START, code)


def test_the_cpu_cannot_follow_a_device_pointer(node, on_node):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    on_node(node, START, no_core, "ctypes.string_at(memory, 1)", status=-signal.SIGSEGV)


def test_unknown_names_and_wrong_launches_raise(node, on_node):
    code = """
        for owner, name in [(cupy, "emty"), (cuda, "maloc"), (cuda, "cudaDevAttrL3CacheSize"), (module, "pointer")]:
            assert not hasattr(owner, name)
        with raises("no kernel inverse"):
            module.get_function("inverse")
        for words, arguments in [
            ("takes 2 arguments", ((1,), (16,), (memory,))),
            ("overrun", ((1,), (17,), (memory, 17))),
            ("cannot reach", ((1,), (1,), (id(SOURCE), 1))),
            ("positive integers", ((0,), (16,), (memory, 16))),
            ("A block of", ((1,), (2048,), (memory, 16))),
            ("TypeError", ((1,), (16,), (memory, 16.0))),
        ]:
            with raises(words):
                invert(*arguments)
        with raises("error 1"):
            invert((1,), (16,), (memory, 16), shared_mem=65536)
        with raises("error 209"):
            cupy.cuda.Module().load(b"sm_80")
    """
    on_node(node, START, code)


def test_streams_and_events_must_exist_and_be_waited_for(node, on_node):
    code = """
        stream, start, end = cuda.streamCreateWithFlags(1), cuda.eventCreate(), cuda.eventCreate()
        with raises("no stream"):
            cuda.memcpyAsync(memory, host, 64, UP, start)
        with raises("no event"):
            cuda.eventRecord(stream, 0)
        with raises("never recorded"):
            cuda.eventElapsedTime(start, end)
        cuda.eventRecord(start, stream)
        cuda.memcpyAsync(memory, host, 55, UP, stream)
        cuda.eventRecord(end, stream)
        with raises("error 600"):
            cuda.eventElapsedTime(start, end)
        cuda.eventSynchronize(end)
        assert round(cuda.eventElapsedTime(start, end), 9) == 1e-6
        cuda.eventDestroy(end)
        with raises("no event"):
            cuda.eventSynchronize(end)
    """
    on_node(node, START, code)


def test_gpus_in_one_process_share_nothing(make_node, on_node):
    node = make_node(2)
    node.gpus[0].answer("GetTemperature(0)", 30, after=70)
    node.gpus[1].answer("GetTemperature(0)", 31, after=71)
    node.gpus[1].cuda_faults["mallocManaged"] = 999
    code = """
        import pynvml
        pynvml.nvmlInit()
        free, stream, event = cuda.memGetInfo()[0], cuda.streamCreateWithFlags(1), cuda.eventCreate()
        cuda.setDevice(1)
        assert cuda.memGetInfo()[0] == free + 64
        for use in [
            lambda: cuda.memcpy(memory, host, 64, UP),
            lambda: cuda.memcpyAsync(cuda.malloc(64), host, 64, UP, stream),
            lambda: cuda.eventRecord(event, 0),
            lambda: invert((1,), (1,), (cuda.malloc(64), 1)),
        ]:
            with raises("another GPU"):
                use()
        with raises("error 999"):
            cuda.mallocManaged(64)
        start, end = cuda.eventCreate(), cuda.eventCreate()
        cuda.eventRecord(start, 0)

        cuda.setDevice(0)
        cuda.mallocManaged(64)
        assert round_trip(1)
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, (0, 1))
        assert [pynvml.nvmlDeviceGetTemperature(handle, 0) for handle in handles] == [70, 31]

        cuda.setDevice(1)
        cuda.eventRecord(end, 0)
        assert cuda.eventElapsedTime(start, end) == 0
    """
    on_node(node, START, code, CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert node.loaded() == [node.gpus[0].address]


@pytest.mark.parametrize(
    ("mask", "seen"),
    [
        (None, [2, 1, 0]),
        ("2,0", [0, 2]),
        ("{uuid},0", [1, 2]),
        ("{uuid:.12}", [1]),
        ("0,7,1", [2]),
        ("-1,0", "error 100"),
        ("", "error 100"),
        ("0,0", "error 101"),
    ],
)
def test_the_mask_chooses_and_orders_the_gpus(make_node, on_node, mask, seen):
    node = make_node(3)
    environment = {} if mask is None else {"CUDA_VISIBLE_DEVICES": mask.format(uuid=node.gpus[1].uuid)}
    if isinstance(seen, str):
        code = f"with raises('{seen}'): cuda.getDeviceCount()"
    else:
        code = f"""
            ordinals = [cuda.deviceGetByPCIBusId(each) for each in {[node.gpus[n].address for n in seen]}]
            assert ordinals == list(range(cuda.getDeviceCount()))
            with raises("error 101"):
                cuda.setDevice(len(ordinals))
        """
    on_node(node, "from cupy.cuda import runtime as cuda", code, **environment)
