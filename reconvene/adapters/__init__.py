"""The outside world behind the ports: stores, MQTT, processes, files. No choices about what to deploy."""
