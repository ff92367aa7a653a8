stack: shop
vars: {version: 1}
nodes: {a: {vars: {rack: 1}}, b: {vars: {rack: 2}}, c: {vars: {rack: 2}}}
steps:
  schema:
    group: all
    once: true
    repeatable: false
    sync: false
    outputs: dsn
    env: {VERSION: "${{ vars.version }}"}
    run: mark "schema-$VERSION"; echo "dsn=db/shop" >> "$RECONVENE_OUTPUTS"
  base:
    group: all
    sync: false
    env: {WORD: "${{ secrets.word }}"}
    do:
      - file: {path: secret.conf, content: "${{ secrets.word }}"}
      - file: {path: rack.conf, mode: 640, content: "rack ${{ node.vars.rack }}"}
      - run: mark base; touch installed
    check: test -e installed && mark check-base
    check_every: 500ms
    undo: mark undo-base; printf %s "$WORD" > farewell
  cache:
    group: all
    after: base
    sync: false
    rollout: {batch: 3}
    service:
      name: cache
      command: mark cache; echo $$ > cache.pid; exec sleep 600
      ready: {run: 'kill -0 "$(cat cache.pid)"'}
  app:
    group: all
    after: cache
    sync: false
    outputs: serving
    env: {VERSION: "${{ vars.version }}"}
    do:
      - file: {path: app.conf, content: "${{ vars.version }} on ${{ steps.schema.outputs.dsn }}"}
      - run: mark "prepare-$VERSION"; rm -f app.pid; echo "serving=$VERSION" >> "$RECONVENE_OUTPUTS"
      - service:
          name: app
          command: mark "app-$VERSION"; echo $$ > app.pid; exec sleep 600
          ready: {run: 'kill -0 "$(cat app.pid)"'}
      - run: gate "warm-$VERSION"
    check: mark check-app
    check_every: 500ms
    undo: mark "undo-app-$VERSION"
  announce:
    group: all
    sync: false
    env: {VERSION: "${{ steps.app.outputs.serving }}", WORD: "${{ secrets.word }}"}
    run: mark "announce-$VERSION"; echo "$VERSION $WORD" > announced
