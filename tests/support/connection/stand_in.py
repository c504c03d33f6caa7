"""Ansible's local connection, but like ssh it takes the exit status 255 for a host that cannot be reached."""

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.connection import local

DOCUMENTATION = local.DOCUMENTATION.replace("name: local", "name: stand_in", 1)


class Connection(local.Connection):
    def reset(self):
        """There is no login to end. Without this, ansible-core 2.16 warns."""

    def exec_command(self, *arguments, **options):
        status, stdout, stderr = super().exec_command(*arguments, **options)
        if status == 255:
            raise AnsibleConnectionFailure(stderr.decode())
        return status, stdout, stderr
