"""This release's number. An installed collection has no galaxy.yml to read it from, so a test keeps the two equal."""

RELEASE = "1.3.0"
