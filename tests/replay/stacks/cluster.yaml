# A quorum group, with steps before it, inside it, and outside it that read its members.
stack: cluster
vars: {version: 1, kernel: 1}
nodes:
  m-1: {groups: [etcd]}
  m-2: {groups: [etcd]}
  m-3: {groups: [etcd]}
  client: {groups: [clients]}
groups:
  etcd:
    quorum:
      driver: etcd
      step: member
      client_url: http://${{ node.name }}:2379
      peer_url: http://${{ node.name }}:2380
steps:
  install:
    group: etcd
    run: ./install
  member:
    group: etcd
    after: [install]
    rollout: {batch: 100%}
    env: {VERSION: "${{ vars.version }}", PEERS: "${{ quorum.initial_cluster }}", STATE: "${{ quorum.state }}"}
    undo: rm -r data
    service: {name: etcd, command: [etcd]}
  kernel:
    group: etcd
    after: [member]
    env: {KERNEL: "${{ vars.kernel }}"}
    do:
      - run: ./install-kernel
      - reboot: true
  endpoints:
    group: clients
    file: {path: endpoints, content: "{% for each in groups.etcd.members %}${{ each.name }} {% endfor %}"}
