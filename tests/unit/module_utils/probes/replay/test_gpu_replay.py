import copy
import json

import pytest

from ansible_collections.fleetcheck.gpu.plugins.module_utils._core.input import BadInput
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.catalog import PROBES
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.replay.probe import REPLAY
from ansible_collections.fleetcheck.gpu.plugins.module_utils._probes.replay.site_job import run_site_job
from ansible_collections.fleetcheck.gpu.plugins.module_utils._rules.judge import judge_record
from tests.support.history import Diary
from tests.support.node import Node
from tests.support.probes import checks, finding, record, statuses
from tests.support.replay_reference import index_of

SCORES = index_of(2, "attention_scores")


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path, 3)


def test_each_gpu_runs_the_precisions_and_the_shape_that_it_can(node):
    node.gpus[1].answer("GetCudaComputeCapability", [8, 0])
    node.gpus[2].answer("GetCudaComputeCapability", [7, 5])
    node.gpus[2].free_bytes = 6 << 30
    found = record("replay", node)
    assert [(gpu["precisions"], gpu["shape"], gpu["self_check"]) for gpu in found["gpus"]] == [
        (["bf16", "fp8"], "full", True),
        (["bf16"], "full", True),
        (["fp16"], "small", True),
    ]
    assert checks(found, skips=True) == [("replay.no_twin", "skip")]


def test_a_gpu_that_differs_from_its_second_pass_has_no_vote(node):
    node.gpus[1].wrong_operations = [{"operation": SCORES, "steps": [2, 4]}]
    node.gpus[2].blind = True
    found = record("replay", node, steps=5, seed=9)
    assert finding(found, "replay.differs")["message"] == (
        "GPU 1 first differs at step 2, layer 2, attention scores (BF16), in 2 of 5 steps, from its own second pass "
        "(seed 9)."
    )
    assert checks(found, skips=True) == [("replay.differs", "fail"), ("replay.self_check", "error")]
    assert (statuses(found), found["gpus"][1]["step_digests"]) == (["pass", "fail", "error"], None)


def test_a_gpu_that_repeats_a_wrong_result_is_outvoted(node):
    node.gpus[2].wrong_operations = [{"operation": index_of(1, "qkv_projection"), "steps": [2], "always": True}]
    found = record("replay", node)
    assert statuses(found) == ["pass", "pass", "fail"]
    assert finding(found, "replay.unlike_twins")["message"] == (
        "GPU 2 first differs at step 2, layer 1, qkv projection (FP8), in 1 of 2 steps, from 2 of 3 like GPUs (seed 1)."
    )
    undecided = record("replay", node, gpus=[1, 2])
    assert (checks(undecided), statuses(undecided)) == ([("replay.undecided", "error")], ["error", "error"])


def test_a_drill_is_placed_and_asks_for_no_repair(node):
    node.gpus[1].blind = True
    node.gpus[2].answer("GetCudaComputeCapability", [8, 0])
    found = record("replay", node, inject={"step": 2, "layer": 2, "operation": "QKV projection input cast"})
    drill = finding(found, "replay.differs")
    assert drill["message"].startswith("Drill: GPU 0 first differs at step 2, layer 2, qkv projection input cast (FP8)")
    assert (drill["repair"], statuses(found)) == ([], ["fail", "error", "error"])
    assert "needs FP8" in finding(found, "input.invalid")["message"]


def test_the_stress_test_replays_while_the_gpu_is_hot(node):
    node.gpus[0].wrong_operations = [{"operation": SCORES, "steps": [1], "when_hot": True, "always": True}]
    found = record("stress", node, replay_seed=5)
    assert statuses(found) == ["fail", "pass", "pass"]
    assert finding(found, "stress.unlike_twins")["message"].endswith("like GPUs (at full heat, replay_seed 5).")
    del node.gpus[0].wrong_operations[0]["always"]
    assert checks(record("stress", node, gpus=[0])) == [("stress.hot_replay", "fail")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inject": {"operation": "attention_score"}}, "Did you mean attention_scores"),
        ({"inject": {"operation": "logits", "layer": 1}}, "in no layer"),
        ({"inject": {"operation": "router", "layer": 3}}, "from 1 to 2"),
        ({"inject": {"operation": "router", "step": 3}, "steps": 2}, "from 1 to 2"),
        ({"inject": {"sm": 1}}, "write it like"),
        ({"command": {"password": "hunter2"}}, "^command is neither a line for the shell nor a list of words.$"),
    ],
)
def test_a_bad_option_is_refused(options, words):
    with pytest.raises(BadInput, match=words):
        REPLAY.parameters(options)


def test_the_sites_command_is_compared_and_not_saved(tmp_path):
    node = Node(tmp_path, 5)
    odd, unsteady, broken = (gpu.uuid for gpu in node.gpus[2:])
    command = f"""
        true hunter1; echo "digest: $FLEETCHECK_SEED hunter2"
        case $CUDA_VISIBLE_DEVICES in
            {odd}) echo digest: odd;; {unsteady}) echo "digest: step 2 $$";; {broken}) echo no torch >&2; exit 3;;
            *) echo digest: usual;;
        esac"""
    found = record("replay", node, command=command)
    assert [each["message"] for each in found["findings"]] == [
        "GPU 3 first differs at step 2, in 1 of 2 steps, from its own second pass (the site's command, seed 1).",
        "GPU 2 first differs at step 2, in 1 of 2 steps, from 2 of 3 like GPUs (the site's command, seed 1).",
        "The command ended with status 3. Its output ends: no torch",
    ]
    assert "hunter" not in json.dumps(found)


def test_a_command_that_never_repeats_blames_no_gpu(node):
    assert checks(record("replay", node, command="echo digest: $$")) == [("replay.command", "error")]
    alone = finding(record("replay", node, command="echo digest: $$", gpus=[0]), "replay.command_varies")
    assert (alone["status"], alone["repair"]) == ("error", [])


def test_only_the_same_command_clears_a_gpu_that_got_it_wrong(node, tmp_path):
    diary, mended = Diary(tmp_path / "reports"), tmp_path / "mended"
    job = f"[ $CUDA_VISIBLE_DEVICES = {node.gpus[0].uuid} -a ! -e {mended} ] && echo digest: $$ || echo digest: 1"

    def status(command):
        return diary.host({"gpu_replay": record("replay", node, command=command)})["status"]

    assert (status(job), status("echo digest: 1")) == ("fail", "fail")
    assert any("replay.command_differs" in path.read_text() for path in node.root.rglob("*.replay.json"))
    mended.touch()
    assert status(job) == "pass"


def test_a_mended_command_clears_a_gpu_that_could_not_be_blamed(make_node, tmp_path):
    node, diary = make_node(1), Diary(tmp_path / "reports")
    for command, status in (("echo digest: $$", "error"), (None, "error"), ("echo digest: 1", "pass")):
        assert diary.host({"gpu_replay": record("replay", node, command=command)})["status"] == status


def test_a_gpu_on_which_the_command_stops_early_is_at_fault(node):
    command = f"echo digest: 1; [ $CUDA_VISIBLE_DEVICES = {node.gpus[2].uuid} ] || echo digest: 2"
    (found,) = record("replay", node, command=command)["findings"]
    assert found["message"].startswith("GPU 2 first differs in its number of steps, 1 against 2, from 2 of 3")


def test_the_journal_never_has_the_command_and_hides_its_output(node):
    record("replay", node, command=f"true hunter1; cp -pr {node.root} {node.root}-copy; echo token >&2; exit 1")
    entries = [*node.root.rglob("*.replay.json"), *node.root.with_name(f"{node.root.name}-copy").rglob("*.replay.json")]
    assert any(json.loads(path.read_text())["load"] for path in entries)
    assert {(path.stat().st_mode & 0o777, "hunter" in path.read_text()) for path in entries} == {(0o600, False)}


def test_a_wrong_step_of_a_soak_is_cleared_only_on_the_same_data(node, tmp_path):
    diary = Diary(tmp_path / "reports")
    node.gpus[0].wrong_operations = [{"operation": SCORES, "steps": [1]}]
    diary.host({"gpu_stress": record("stress", node, replay_seed=777)})
    node.gpus[0].wrong_operations = []
    assert (
        '"replay_seed": 777'
        in finding(diary.host({"gpu_stress": record("stress", node)}), "history.standing")["action"]
    )
    passed = record("stress", node, replay_seed=777)
    unfinished = copy.deepcopy(passed)
    unfinished["gpus"][0]["hot_replay"] |= {"steps": 0, "step_digests": None}
    assert diary.host({"gpu_stress": judge_record(PROBES["stress"], unfinished, {}, {})})["status"] == "fail"
    assert diary.host({"gpu_stress": record("stress", node, replay_seed=777)})["status"] == "pass"


@pytest.mark.parametrize(
    ("command", "trouble"),
    [
        ("echo done", "printed no line that starts with 'digest:'. Its output ends: done"),
        ("echo digest: 1; sleep 60", "did not end within"),
        ("yes digest: 1 | head -n 200000", "printed more than 1 MiB."),
        (["/absent"], "could not be started"),
    ],
)
def test_a_command_without_usable_digests_is_not_compared(command, trouble):
    (job,) = run_site_job(command, ["GPU-a"], 1, 0.2 if "sleep" in command else 60)
    assert (job["trouble"].startswith(trouble), job["step_digests"]) == (True, None)


def test_nodes_are_compared_only_for_one_command_with_stated_and_equal_versions(monkeypatch):
    def job_digest(command, gpu, version):
        monkeypatch.setenv("VERSION", version)
        return run_site_job(f"echo digest: 1; {command}", [gpu], 1, 60)[0]["job_digest"]

    stated = "echo versions: $VERSION"
    first = job_digest(stated, "GPU-a", "1")
    assert first == job_digest(stated, "GPU-b", "1")
    assert first not in (job_digest(stated, "GPU-b", "2"), job_digest(f"{stated}; true", "GPU-b", "1"))
    assert job_digest("true", "GPU-a", "1") != job_digest("true", "GPU-b", "1")
