"""The product's version."""

VERSION = "0.2.0"
