# Handlers, keys, conditions, watches, large values, per-node outputs, timeouts, unsynced steps and a lone service.
stack: batch
vars: {release: 1, model: 1, extra: true}
rollout: {batch: 50%}
nodes:
  w-1: {groups: [workers]}
  w-2: {groups: [workers]}
  w-3: {groups: [workers], locked: true}
steps:
  identity:
    group: workers
    key: node.name
    outputs: [id]
    run: ./identify
  firmware:
    group: workers
    repeatable: false
    timeout: 30
    undo: ./restore
    do:
      - call: {handler: flash, with: {release: "${{ vars.release }}"}}
      - wait: signal
      - run: ./verify
  model:
    group: workers
    watch: [firmware]
    retries: 2
    timeout: 20
    file:
      path: model.txt
      content: "${{ steps.identity.outputs.id }} {% for n in range(400) %}${{ vars.model }} {% endfor %}"
  cache:
    group: workers
    when: vars.extra
    sync: false
    owns: [cache]
    undo: rm -r cache
    run: ./warm
  scheduler:
    group: workers
    once: true
    env: {MODEL: "${{ vars.model }}"}
    service: {name: scheduler, command: [./schedule]}
  index:
    group: workers
    once: true
    after: [model]
    env: {IDS: "${{ steps.identity.by_node | length }}", MODEL: "${{ vars.model }}"}
    undo: ./unindex
    run: ./index
