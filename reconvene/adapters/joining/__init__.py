"""Certificates, sealed replies and files, for the broker and for machines that join."""
