"""The collection's version. An installed collection has no galaxy.yml to read it from. A test keeps the two equal."""

RELEASE = "1.3.0"
