# For node.py, beside this file. With a controller running:
#
#   reconvene apply stack.yaml
#   reconvene node token sensor --out .
#   python node.py 127.0.0.1 1883 sensor.token
stack: sensors
vars: {interval: 30}

nodes:
  sensor: {}

steps:
  identify:
    group: all
    outputs: [kernel]
    run: echo "kernel=$(uname -s)" >> "$RECONVENE_OUTPUTS"

  configure:
    group: all
    file:
      path: sensor.conf
      content: |
        kernel=${{ steps.identify.outputs.kernel }}
        interval=${{ vars.interval }}
