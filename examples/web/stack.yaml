# A small site on three local nodes. Run it with:  reconvene up examples/web/stack.yaml
stack: web

vars:
  version: 1.10
  greeting: Hello from Reconvene
  base_port: 8100

nodes:
  web-1: {groups: [web], vars: {number: 1}}
  web-2: {groups: [web], vars: {number: 2}}
  web-3: {groups: [web], vars: {number: 3}}

steps:
  # Runs on one node only, and again only for a new version.
  release:
    group: web
    once: true
    env: {VERSION: "${{ vars.version }}"}
    outputs: [build]
    run: |
      echo "build=$VERSION-$(printf %s "$VERSION" | cksum | cut -d' ' -f1)" >> "$RECONVENE_OUTPUTS"

  # Reading the output of `release` makes this step wait for it.
  page:
    group: web
    file:
      path: site/index.html
      template: index.html.tmpl

  # A step with a service takes one node at a time. It runs again whenever `page` changes.
  server:
    group: web
    watch: [page]
    rollout: {batch: 1}
    service:
      name: site
      command: [python3, -m, http.server, --bind, 127.0.0.1, --directory, site, "${{ vars.base_port + node.vars.number }}"]
      ready: {http: "http://127.0.0.1:${{ vars.base_port + node.vars.number }}/"}

  smoke:
    group: web
    once: true
    watch: [server]
    env:
      BASE_PORT: ${{ vars.base_port }}
      NUMBERS: ${{ groups.web.members | map(attribute="vars.number") | join(" ") }}
      BUILD: ${{ steps.release.outputs.build }}
    script: smoke.py
