"""MQTT: the client, a broker's URL, and the broker that `up` embeds."""
