"""Every probe, in the order in which a validation runs them."""

from __future__ import annotations

from ._health.probe import HEALTH
from ._memtest.probe import MEMTEST
from ._pcie.probe import PCIE
from ._stress.probe import STRESS
from ._uvm.probe import UVM

PROBES = {probe.name: probe for probe in (HEALTH, PCIE, UVM, MEMTEST, STRESS)}
