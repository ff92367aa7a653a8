# A systemd unit, enabled and kept running. Undoing puts back its file, and whether it was enabled and running.
params:
  name:
  content: ""   # the unit's file; without it, the unit must be installed already
  enabled: true
steps:
  systemd_unit:
    env:
      UNIT: "${{ params.name }}"
      CONTENT: "${{ params.content }}"
      ENABLED: "${{ params.enabled }}"
    do:
      - run: |
          fail() { printf '%s\n' "$*" >&2; exit 1; }
          case $UNIT in [!A-Za-z0-9]* | *[!A-Za-z0-9@._:-]* | "") fail "not the name of a unit: $UNIT" ;; esac
          case $ENABLED in true | yes | True) verb=enable ;; false | no | False) verb=disable ;; *) fail "enabled must be true or false" ;; esac
          case $UNIT in *.service | *.socket | *.timer | *.path | *.mount | *.target) unit=$UNIT ;; *) unit=$UNIT.service ;; esac
          file=/etc/systemd/system/$unit
          records=$RECONVENE_AGENT_DIR/recipes/systemd_unit
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          record=$records/$unit
          mkdir -p "$record"
          : >"$record/by,$RECONVENE_STACK,$RECONVENE_STEP,$RECONVENE_ATTEMPT"
          if [ ! -e "$record/seen" ]; then
            rm -f "$record/file" "$record/wrote"
            if [ -e "$file" ] || [ -L "$file" ]; then cp -a "$file" "$record/file"; fi
            systemctl is-enabled "$unit" >"$record/enabled" 2>/dev/null || true
            systemctl is-active "$unit" >"$record/active" || true
            sync -f "$record"
            : >"$record/seen"
          fi
          [ -z "$CONTENT" ] || : >"$record/wrote"
          sync -f "$record"
          if [ -n "$CONTENT" ]; then
            rm -f "$file.reconvene-new"
            (umask 022; printf %s "$CONTENT" >"$file.reconvene-new")
            sync "$file.reconvene-new"
            mv -fT "$file.reconvene-new" "$file"
          elif [ -e "$record/wrote" ]; then
            if [ -e "$record/file" ] || [ -L "$record/file" ]; then cp -a --remove-destination "$record/file" "$file"; else rm -f "$file"; fi
            rm "$record/wrote"
          fi
          systemctl daemon-reload
          systemctl "$verb" "$unit"
      # Gives up what this step's earlier attempts claimed. As `undo`, that is everything.
      - run: &release |
          records=$RECONVENE_AGENT_DIR/recipes/systemd_unit
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          for step in $RECONVENE_STEP $RECONVENE_WAS; do
            for claim in "$records"/*/"by,$RECONVENE_STACK,$step,"*; do
              [ -e "$claim" ] && [ "${claim##*,}" != "$RECONVENE_ATTEMPT" ] || continue
              record=${claim%/*}
              set -- "$record"/by,*
              if [ $# = 1 ]; then
                if [ -e "$record/seen" ]; then
                  unit=${record##*/} file=/etc/systemd/system/${record##*/}
                  if [ "$(cat "$record/enabled")" != enabled ] && [ "$(systemctl is-enabled "$unit" 2>/dev/null)" = enabled ]; then
                    systemctl disable "$unit"
                  fi
                  if [ -e "$record/wrote" ]; then
                    rm -f "$file.reconvene-new"
                    if [ -e "$record/file" ] || [ -L "$record/file" ]; then cp -a --remove-destination "$record/file" "$file"; else rm -f "$file"; fi
                  fi
                  systemctl daemon-reload
                  if systemctl cat "$unit" >/dev/null 2>&1; then
                    [ "$(cat "$record/enabled")" != enabled ] || systemctl enable "$unit"
                    [ "$(cat "$record/active")" != active ] || systemctl start "$unit"
                  fi
                  sync -f /etc/systemd/system
                fi
                rm -f "$record/seen"
              fi
              rm "$claim"
            done
          done
      - service: {name: "${{ params.name }}", unit: "${{ params.name }}"}
    undo: *release
    check: |
      fail() { printf '%s\n' "$*" >&2; exit 1; }
      case $UNIT in *.service | *.socket | *.timer | *.path | *.mount | *.target) unit=$UNIT ;; *) unit=$UNIT.service ;; esac
      file=/etc/systemd/system/$unit
      [ -z "$CONTENT" ] || printf %s "$CONTENT" | cmp -s - "$file" || fail "$file was changed"
      case $ENABLED,$(systemctl is-enabled "$unit") in
        true,disabled | yes,disabled | True,disabled) fail "$unit is disabled" ;;
        false,enabled | no,enabled | False,enabled) fail "$unit is enabled" ;;
      esac
