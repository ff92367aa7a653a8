#!/usr/bin/env python3
"""Fetch the page from every node, and fail unless each serves the new build."""

import os
import sys
from http.client import HTTPConnection

for number in os.environ["NUMBERS"].split():
    port = int(os.environ["BASE_PORT"]) + int(number)
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", "/")
    if os.environ["BUILD"] not in connection.getresponse().read().decode():
        sys.exit(f"port {port} does not serve build {os.environ['BUILD']}")
    print(f"port {port} serves build {os.environ['BUILD']}")
