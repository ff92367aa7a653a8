# A folder, and those above it. Undoing removes the ones that it made, if they are empty.
params:
  path:
  mode: ""    # as for chmod
  owner: ""   # USER or USER:GROUP
  group: ""
steps:
  directory:
    env:
      FOLDER: "${{ params.path }}"
      MODE: "${{ params.mode }}"
      OWNER: "${{ params.owner }}"
      GROUP: "${{ params.group }}"
    do:
      - run: |
          fail() { printf '%s\n' "$*" >&2; exit 1; }
          case $MODE in *[!0-7]* | ??????*) fail "mode must be octal digits, such as 750: $MODE" ;; esac
          case $FOLDER in "") fail "path is empty" ;; /*) rest=$FOLDER/ ;; *) rest=$PWD/$FOLDER/ ;; esac
          records=$RECONVENE_AGENT_DIR/recipes/directory
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          path=
          while [ -n "$rest" ]; do
            part=${rest%%/*} rest=${rest#*/}
            case $part in "" | .) continue ;; esac
            path=$path/$part
            # Named so that a folder sorts before those above it.
            record=$records/$((99999 - ${#path}))-$(printf %s "$path" | sha256sum | cut -c -32)
            mkdir -p "$record"
            : >"$record/by,$RECONVENE_STACK,$RECONVENE_STEP,$RECONVENE_ATTEMPT"
            [ ! -d "$path" ] || continue
            if [ -e "$path" ] || [ -L "$path" ]; then fail "$path is there already, and is not a folder"; fi
            printf %s/ "$path" >"$record/made"
            sync -f "$record"
            mkdir -m 755 "$path"
          done
          [ -z "$OWNER" ] || chown -- "$OWNER" "$path/"
          [ -z "$GROUP" ] || chgrp -- "$GROUP" "$path/"
          # With fewer than five digits, GNU chmod keeps a folder's setgid bit.
          [ -z "$MODE" ] || chmod "$(printf %05o "0$MODE")" "$path/"
      # Gives up what this step's earlier attempts claimed. As `undo`, that is everything.
      - run: &release |
          records=$RECONVENE_AGENT_DIR/recipes/directory
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          for step in $RECONVENE_STEP $RECONVENE_WAS; do
            for claim in "$records"/*/"by,$RECONVENE_STACK,$step,"*; do
              [ -e "$claim" ] && [ "${claim##*,}" != "$RECONVENE_ATTEMPT" ] || continue
              record=${claim%/*}
              set -- "$record"/by,*
              if [ $# = 1 ]; then
                if [ -s "$record/made" ]; then
                  path=$(cat "$record/made")
                  [ ! -d "$path" ] || rmdir "${path%/}" || printf '%s stays\n' "$path"
                  [ ! -d "${path%/*/}/" ] || sync -f "${path%/*/}/"
                fi
                rm -f "$record/made"
              fi
              rm "$claim"
            done
          done
    undo: *release
    check: |
      fail() { printf '%s\n' "$*" >&2; exit 1; }
      is() { [ -z "$1" ] || stat -L -c "$2" -- "$FOLDER/" | tr ' ' '\n' | grep -qxF -e "$1"; }
      [ -d "$FOLDER" ] || fail "$FOLDER is not a folder"
      is "${MODE:+$(printf %o "0$MODE")}" %a || fail "$FOLDER has another mode"
      is "${OWNER%%:*}" '%U %u' || fail "$FOLDER has another owner"
      case $OWNER in *:*) GROUP=${GROUP:-${OWNER#*:}} ;; esac
      is "$GROUP" '%G %g' || fail "$FOLDER has another group"
