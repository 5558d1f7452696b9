"""An always-on agent that does its owner's chores and proves its work."""
