"""Checks on the log, the wire and the disks. They share no rule with the gates that they check."""
