# For agent.py, beside this file. With a controller running:
#
#   reconvene apply stack.yaml
#   reconvene node token operator --out .
#   python agent.py operator mqtt://127.0.0.1:1883 operator cloud operator.token
stack: storage
vars: {region: north, quota: 10}

nodes:
  operator: {}

steps:
  bucket:
    group: all
    once: true
    outputs: [id]
    call:
      handler: ensure
      with: {name: photos, region: "${{ vars.region }}", quota: "${{ vars.quota }}"}
    check: {call: {handler: inspect}}
    check_every: 1s
    undo:
      call:
        handler: delete
        with: {name: photos, region: "${{ vars.region }}"}
    replace_on: vars.region
