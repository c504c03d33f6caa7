"""The collection's version. It is repeated here because galaxy.yml is not installed. A test keeps the two equal."""

RELEASE = "1.3.0"
