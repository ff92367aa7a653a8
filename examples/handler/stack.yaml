# For agent.py, beside this file. With a controller running:
#
#   reconvene apply stack.yaml
#   reconvene node token camera --out .
#   python agent.py camera mqtt://127.0.0.1:1883 camera camera.token
stack: firmware
vars: {image: camera-2.1.bin}

nodes:
  camera: {}

steps:
  flash:
    group: all
    env: {CHANNEL: stable}
    outputs: [checksum]
    call:
      handler: flash
      with: {image: "${{ vars.image }}"}

  verify:
    group: all
    env: {CHECKSUM: "${{ steps.flash.outputs.checksum }}"}
    run: echo "$CHECKSUM  device" | sha256sum --check
