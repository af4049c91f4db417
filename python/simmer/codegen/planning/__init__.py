"""Kernel selection, cascades and arena allocation: from scheduled layers to an execution plan."""
