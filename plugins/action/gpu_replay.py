from ..plugin_utils._play.probe_modules import ProbeAction


class ActionModule(ProbeAction):
    pass
