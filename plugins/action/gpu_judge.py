from __future__ import annotations

from ..module_utils._findings import Json
from ..module_utils._job.packing import pack
from ..plugin_utils._fleet.judge import judge_fleet, load_baseline, unmatched_models
from ..plugin_utils._play.action import Action, current_events
from ..plugin_utils._saved.run import Run
from ..plugin_utils._settings.variables import Variables


class ActionModule(Action):
    _VALID_ARGS: frozenset[str] = frozenset()

    def act(self, task_vars: Json, variables: Variables) -> Json:
        sources = variables.paths("gpu_validate_baseline")
        journal = [{"event": "baseline", "baseline": load_baseline(sources)}] if sources else []
        run = Run().apply(journal)
        for host in map(str, task_vars["ansible_play_hosts_all"]):
            run.apply(current_events(host, task_vars["hostvars"].raw_get(host)))
        for model in unmatched_models(run):
            self.warn(
                f"No GPU's name has all the words of '{model}', so its gpu_validate_model_thresholds were not used."
            )
        verdicts = {host: pack([verdict]) for host, verdict in judge_fleet(run).verdicts.items()}
        return {"journal": pack(journal), "verdicts": verdicts}
