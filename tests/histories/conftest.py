"""The scripts that write the samples use the unit tests' fixtures."""

from tests.unit.plugin_utils.conftest import diary as diary
from tests.unit.plugin_utils.conftest import facts as facts
