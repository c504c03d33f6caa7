"""Parsing NCCL's log and environment variables. The samples follow the formats in NCCL's source code."""

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.interfaces import default_route_interface
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.nccl.log import parse_log, path_between_nodes
from ansible_collections.fleetcheck.gpu.plugins.module_utils._hardware.nccl.settings import is_selected, site_settings


@pytest.mark.parametrize(
    ("line", "connection"),
    [
        ("Channel 03/0 : 6[6] -> 7[7] via P2P/CUMEM/read", (6, 7, "P2P", False)),
        ("Channel 00/0 : 0[1b000] -> 1[43000] via P2P/IPC", (0, 1, "P2P", False)),
        ("Channel 08/1 : 0[0] -> 5[5] via P2P/indirect/1[1]", (0, 5, "P2P", False)),
        ("Channel 00 : 3[3] -> 4[4] via SHM/direct/direct", (3, 4, "SHM", False)),
        ("Channel 01/0 : 15[7] -> 0[0] [receive] via NET/IB/2/GDRDMA", (15, 0, "NET/IB", True)),
        ("Channel 00/0 : 1[1] -> 8[0] [send] via NET/AWS Libfabric/0(2)/GDRDMA", (1, 8, "NET/AWS Libfabric", True)),
        ("Channel 00/1 : 0[0] -> 1[0] [send] via NET/Socket/0/Shared", (0, 1, "NET/Socket", False)),
    ],
)
def test_each_transport_is_read(line, connection):
    assert parse_log(f"node:1:2 [0] NCCL INFO {line}\n").connections == {(*connection, False)}


CLIQUE = "MNNVL 1 cliqueId 7ffe cliqueSize 8 cliqueRank 3 nvlDomainSize 8"
INSIDE, OUTWARD = "Channel 00/0 : 2[2] -> 3[3] via P2P/MNNVL", "Channel 00/0 : 3[3] -> 4[0] via P2P/MNNVL"


@pytest.mark.parametrize(
    ("lines", "path"),
    [
        ([CLIQUE, INSIDE, OUTWARD], "P2P/MNNVL"),
        ([CLIQUE], "P2P/MNNVL"),
        ([CLIQUE, OUTWARD, "Channel 01/0 : 7[3] -> 0[0] [receive] via NET/Socket/0"], "NET/Socket"),
        ([CLIQUE.replace("Size 8", "Size 4"), INSIDE], None),
        (["comm 0x55 rank 3 nRanks 8 nNodes 2 localRanks 4 localRank 3 MNNVL 0"], None),
    ],
)
def test_the_path_between_nodes_is_read(lines, path):
    log = parse_log("".join(f"node:1:2 [0] NCCL INFO {line}\n" for line in lines))
    assert path_between_nodes([log], range(4), 8) == path


def test_ports_the_network_and_warnings_are_read():
    log = parse_log(
        "n:1:1 [0] NCCL INFO NET/IB : Using [0]mlx5_10:1/IB [1]mlx5_10_dma:1/IB [2]mlx5_bond_0:1::3/RoCE [RO]\n"
        "n:1:1 [0] NCCL INFO Using network IB\n"
        "n:1:1 [0] NCCL INFO 24 coll channels, 24 collnet channels, 16 nvls channels, 32 p2p channels\n"
        "\n[2026-01-01 00:00:00] n:1:1 [0] misc/ibvwrap.cc:1 NCCL WARN Call to  ibv_reg_mr failed\n"
    )
    assert log[1:5] == (["mlx5_10/1", "mlx5_bond_0/1"], "NET/IB", True, ["Call to ibv_reg_mr failed"])


@pytest.mark.parametrize(
    ("line", "failure"),
    [
        ("transport/nvls.cc:254 NCCL WARN Cuda failure 802 'system not yet ready'", "802 'system not yet ready'"),
        ("transport/nvls.cc:244 NCCL WARN Cuda failure 2 'out of memory'", None),
        ("transport/p2p.cc:275 NCCL WARN Cuda failure 1 'invalid argument'", None),
        ("NCCL INFO Failed to multicast-bind user buffer: CUDA error 1 'invalid argument'", None),
        ("NCCL INFO NVLS multicast support is not available on dev 0 (NVLS_NCHANNELS 0)", None),
    ],
)
def test_only_a_failure_of_the_switches_multicast_memory_is_read_as_one(line, failure):
    assert parse_log(f"node:1:2 [0] {line}\n").nvls_failure == failure


@pytest.mark.parametrize(
    ("selection", "chosen"),
    [
        (None, [1, 2, 10]),
        ("mlx5_1", [1, 10]),
        ("=mlx5_1", [1]),
        ("=mlx5_1:2,mlx5_2:1", [2]),
        ("^mlx5_1", [2]),
        ("^=mlx5_1:1", [2, 10]),
        ("mlx5_2::0:1", [2]),
        ("=mlx5_1:1:0:0,mlx5_2:2:0:1,mlx5_10:::1", [1, 10]),
        ("^=mlx5_1::0", [2, 10]),
        ("=mlx5_1:,mlx5_2:-1,mlx5_10:01", [1, 2, 10]),
        ("=mlx5_1:1 ,mlx5_2:one", [1]),
        (":1,mlx5_2,", [2]),
    ],
)
def test_ports_are_selected_as_nccl_selects_them(selection, chosen):
    assert [number for number in (1, 2, 10) if is_selected(f"mlx5_{number}", 1, selection)] == chosen


def test_the_environment_beats_the_users_file_which_beats_the_systems(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/nccl.conf").write_text("NCCL_A=system\nNCCL_B=system\n#NCCL_D=1\nNCCL_C=system\nNCCL_C=later\n")
    (tmp_path / "own").write_text("NCCL_A=user\nNCCL_B=user\n")
    found = site_settings(str(tmp_path), {"NCCL_CONF_FILE": str(tmp_path / "own"), "NCCL_A": "given"})
    assert [found.get(f"NCCL_{name}") for name in "ABCD"] == ["given", "user", "system", None]


def test_the_default_route_with_the_lowest_metric_wins(tmp_path):
    (tmp_path / "proc/net").mkdir(parents=True)
    rows = [
        ("ib0", "0000000A", 0, "0000FFFF"),
        ("eth1", "00000000", 200, "00000000"),
        ("eth0", "00000000", 100, "00000000"),
    ]
    lines = [f"{name}\t{to}\t00000000\t0003\t0\t0\t{metric}\t{mask}\t0\t0\t0" for name, to, metric, mask in rows]
    (tmp_path / "proc/net/route").write_text("\n".join(["Iface\tDestination", *lines]))
    assert default_route_interface(str(tmp_path)) == "eth0"
