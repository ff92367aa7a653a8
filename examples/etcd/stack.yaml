# A three-member etcd on loopback. It needs the `etcd` program (Debian: etcd-server).
#
#   reconvene up examples/etcd/stack.yaml
#
# While that runs, edit `nodes` and `reconvene apply --prune` this file to grow, shrink or mend the cluster,
# or apply it with `--var snapshot_count=5000` to restart one member at a time.
stack: etcd

vars:
  base_port: 23700
  snapshot_count: 10000

# `client` and `peer` are added to base_port.
nodes:
  etcd-1: {groups: [etcd], vars: {client: 1, peer: 11}}
  etcd-2: {groups: [etcd], vars: {client: 2, peer: 12}}
  etcd-3: {groups: [etcd], vars: {client: 3, peer: 13}}
  app: {groups: [clients]}

groups:
  etcd:
    quorum:
      driver: etcd
      step: member
      client_url: &client http://127.0.0.1:${{ vars.base_port + node.vars.client }}
      peer_url: &peer http://127.0.0.1:${{ vars.base_port + node.vars.peer }}

steps:
  member:
    group: etcd
    env:
      ETCD_NAME: ${{ node.name }}
      ETCD_DATA_DIR: etcd-data
      ETCD_LISTEN_CLIENT_URLS: *client
      ETCD_ADVERTISE_CLIENT_URLS: *client
      ETCD_LISTEN_PEER_URLS: *peer
      ETCD_INITIAL_ADVERTISE_PEER_URLS: *peer
      # These two are fixed when the member is admitted, so later arrivals restart nobody.
      ETCD_INITIAL_CLUSTER: ${{ quorum.initial_cluster }}
      ETCD_INITIAL_CLUSTER_STATE: ${{ quorum.state }}
      ETCD_SNAPSHOT_COUNT: ${{ vars.snapshot_count }}
    service:
      name: etcd
      command: [etcd]
      ready: {http: "http://127.0.0.1:${{ vars.base_port + node.vars.client }}/health"}
    # Runs once the member has left the cluster. With its old data, the node could never join again.
    # A step that `touches` service:etcd would run this too, so remove it before you add such a step.
    undo: rm -rf etcd-data

  # This step is outside the group, so it waits for the last membership change and then runs once.
  endpoints:
    group: clients
    file:
      path: etcd-endpoints
      content: |
        {% for member in groups.etcd.members %}
        http://127.0.0.1:${{ vars.base_port + member.vars.client }}
        {% endfor %}
