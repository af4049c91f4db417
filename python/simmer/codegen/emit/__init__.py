"""Generation of the firmware directory from an execution plan."""
