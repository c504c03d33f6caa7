"""Workers: the child processes that call a GPU's driver, so that a hang or a crash costs only one result."""
