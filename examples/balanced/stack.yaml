# HAProxy before three web nodes, changed without losing a request. It needs `haproxy` on the PATH.
# Run it with:  reconvene up examples/balanced/stack.yaml   and visit http://127.0.0.1:8200/
stack: balanced

vars:
  version: 1
  port: 8200
  timeout: 30s

nodes:
  lb: {groups: [lb]}
  web-1: {groups: [web], vars: {port: 8201}}
  web-2: {groups: [web], vars: {port: 8202}}
  web-3: {groups: [web], vars: {port: 8203}}

groups:
  web: {ready_after: app, min_available: 2}

steps:
  # Runs again when a web node comes, goes or is locked. HAProxy is then reloaded, not restarted.
  balancer:
    group: lb
    do:
      - file: {path: set-state, source: set-state, mode: 755}
      - file: {path: lb.cfg, template: lb.cfg.tmpl, validate: 'haproxy -c -f "$RECONVENE_FILE"'}
      - service:
          name: lb
          command: [haproxy, -W, -S, "unix@master.sock,mode,600", -f, lb.cfg]
          ready: {http: "http://127.0.0.1:${{ vars.port }}/lb-health"}
          reload: {signal: USR2}

  # Each node is taken out of the balancer first, and put back only if it serves.
  app:
    group: web
    after: balancer
    around:
      group: lb
      env: {SERVER: "${{ node.name }}"}
      enter: ./set-state "$SERVER" maint
      leave: '[ "$RECONVENE_SERVING" != true ] || ./set-state "$SERVER" ready'
    do:
      - file: {path: site/index.html, content: "version ${{ vars.version }} on ${{ node.name }}\n"}
      - service:
          name: app
          command: [python3, -m, http.server, --bind, 127.0.0.1, --directory, site, "${{ node.vars.port }}"]
          ready: {http: "http://127.0.0.1:${{ node.vars.port }}/"}
