"""Pure deciders, and the controller and agent loops that drive them through ports."""
