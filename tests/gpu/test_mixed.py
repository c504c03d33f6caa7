from benchmarks.mixed import as_two_ranks
from tests.support.probes import checks


def test_copies_go_on_while_the_products_fill_the_time(on_card):
    record, gpu = on_card("mixed", duration=3)
    assert checks(record, skips=True) == []
    assert all(gpu[load]["self_check"] for load in ("products", "hot_memory", "copies"))
    assert gpu["products"]["duration_s"] > 0.7 * gpu["loaded_s"]
    # In the products' own stream, one copy would fit between two batches, which is ten a second.
    assert gpu["copies"]["bytes_each_way"] / (256 << 20) > 20 * gpu["loaded_s"]


def test_two_ranks_run_right_collectives_beside_the_other_loads(card):
    for gpu in as_two_ranks(duration=3, size="4MiB", repeats=2, step_timeout="20s"):
        assert gpu["tested"], gpu
        assert all(gpu[load]["self_check"] for load in ("products", "hot_memory", "copies", "collectives"))
        assert min(gpu["collectives"]["sent_bytes"], gpu["copies"]["bytes_each_way"], gpu["products"]["products"]) > 0
        assert (gpu["collectives"]["wrong_elements"], gpu["copies"]["corrupt_bytes"]) == (0, 0)
        assert (gpu["products"]["wrong_words"], gpu["hot_memory"]["bit_errors"]) == (0, 0)
