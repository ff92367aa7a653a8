# A symbolic link, switched in one move. Undoing removes it, or puts back the link that was there before.
params:
  path:
  target:
steps:
  link:
    env:
      LINK: "${{ params.path }}"
      TARGET: "${{ params.target }}"
    do:
      - run: |
          fail() { printf '%s\n' "$*" >&2; exit 1; }
          case $LINK in "" | */) fail "path must end with the link's name: $LINK" ;; /*) ;; *) LINK=$PWD/$LINK ;; esac
          [ -n "$TARGET" ] || fail "target is empty"
          [ -d "${LINK%/*}/" ] || fail "the folder ${LINK%/*} does not exist"
          [ -L "$LINK" ] || [ ! -e "$LINK" ] || fail "$LINK is there already, and is not a link"
          folder=$(cd -P "${LINK%/*}/" && printf %s/ "${PWD%/}")
          path=$folder${LINK##*/}
          records=$RECONVENE_AGENT_DIR/recipes/link
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          record=$records/$(printf %s "$path" | sha256sum | cut -c -32)
          mkdir -p "$record"
          for claim in "$record"/by,*; do
            for step in $RECONVENE_STEP $RECONVENE_WAS; do
              case ${claim##*/} in "by,$RECONVENE_STACK,$step,"* | 'by,*') continue 2 ;; esac
            done
            [ ! -s "$record/target" ] || [ "$(cat "$record/target")" = "$TARGET/" ] ||
              fail "another step wants $path to lead elsewhere: ${claim##*/by,}"
          done
          : >"$record/by,$RECONVENE_STACK,$RECONVENE_STEP,$RECONVENE_ATTEMPT"
          if [ ! -s "$record/path" ]; then
            rm -f "$record/before"
            [ ! -L "$path" ] || cp -P "$path" "$record/before"
            sync -f "$record"
            printf %s/ "$path" >"$record/path"
          fi
          sync -f "$record"
          ln -sfn -- "$TARGET" "$path.reconvene-new"
          mv -fT "$path.reconvene-new" "$path"
          printf %s/ "$TARGET" >"$record/target"
      # Gives up what this step's earlier attempts claimed. As `undo`, that is everything.
      - run: &release |
          records=$RECONVENE_AGENT_DIR/recipes/link
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          for step in $RECONVENE_STEP $RECONVENE_WAS; do
            for claim in "$records"/*/"by,$RECONVENE_STACK,$step,"*; do
              [ -e "$claim" ] && [ "${claim##*,}" != "$RECONVENE_ATTEMPT" ] || continue
              record=${claim%/*}
              set -- "$record"/by,*
              if [ $# = 1 ]; then
                if [ -s "$record/path" ]; then
                  path=$(cat "$record/path")
                  path=${path%/}
                  rm -f "$path.reconvene-new"
                  if [ -L "$path" ] && [ -L "$record/before" ]; then
                    cp -P "$record/before" "$path.reconvene-new"
                    mv -fT "$path.reconvene-new" "$path"
                  elif [ -L "$path" ]; then
                    rm "$path"
                  fi
                  [ ! -d "${path%/*}/" ] || sync -f "${path%/*}/"
                fi
                rm -f "$record/path"
              fi
              rm "$claim"
            done
          done
    undo: *release
    check: |
      [ "$(readlink -n -- "$LINK"; echo /)" = "$TARGET/" ] || { printf '%s\n' "$LINK does not lead to $TARGET"; exit 1; }
