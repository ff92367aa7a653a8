# An account, with its groups and SSH keys. Undoing takes back what it added, and keeps a home that has been used.
params:
  name:
  keys: []     # lines of authorized_keys
  groups: []   # they must exist
  shell: ""
  # These count only when the account is made.
  home: ""
  uid: ""
  comment: ""
  system: false
steps:
  account:
    env:
      ACCOUNT: "${{ params.name }}"
      KEYS: "${{ params['keys'] if params['keys'] is string else params['keys'] | join('\\n') }}"
      MEMBER_OF: "${{ params.groups if params.groups is string else params.groups | join(',') }}"
      LOGIN_SHELL: "${{ params.shell }}"
      HOME_FOLDER: "${{ params.home }}"
      NUMBER: "${{ params.uid }}"
      COMMENT: "${{ params.comment }}"
      SYSTEM: "${{ params.system }}"
    do:
      - run: |
          set -f
          PATH=$PATH:/usr/sbin:/sbin name=$ACCOUNT groups=$(printf %s "$MEMBER_OF" | tr , ' ')
          fail() { printf '%s\n' "$*" >&2; exit 1; }
          field() { getent passwd "$name" | cut -d : -f "$1"; }
          # In the account's own home, root could be led elsewhere by a link.
          as_account() { setpriv --reuid "$(field 3)" --regid "$(field 4)" --clear-groups sh -ec "$@"; }
          is_member() { id -Gn "$name" | tr ' ' '\n' | grep -qxF -e "$1"; }
          # Records are named so that they sort in the order in which they are undone.
          claim() {
            record=$records/$1,$name,$2
            mkdir -p "$record"
            : >"$record/by,$RECONVENE_STACK,$RECONVENE_STEP,$RECONVENE_ATTEMPT"
          }
          making() {
            [ -s "$record/made" ] || printf '%s\n' "$1" >"$record/made"
            sync -f "$record"
          }
          for each in "$name" $groups; do
            case $each in [!A-Za-z_]* | *[!A-Za-z0-9._-]* | "") fail "not the name of an account or a group: $each" ;; esac
          done
          for each in "$LOGIN_SHELL" "$HOME_FOLDER"; do
            case $each in [!/]*) fail "not a full path: $each" ;; esac
          done
          case $SYSTEM in true | yes | True) system=--system ;; false | no | False) system= ;; *) fail "system must be true or false" ;; esac
          for each in $groups; do
            [ "$each" = "$name" ] || getent group "$each" >/dev/null || fail "the group $each does not exist"
          done
          records=$RECONVENE_AGENT_DIR/recipes/account
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9

          claim 6 group
          if [ -z "$(field 1)" ] && ! getent group "$name" >/dev/null; then
            making group
            groupadd $system "$name"
          fi
          if [ -s "$record/made" ]; then primary=--gid=$name; else primary=--no-user-group; fi

          claim 5 account
          if [ -z "$(field 1)" ]; then
            making account
            useradd $system "$primary" --no-create-home --password '*' --comment "$COMMENT" ${NUMBER:+--uid "$NUMBER"} \
              ${HOME_FOLDER:+--home-dir "$HOME_FOLDER"} "$name"
          fi
          home=$(field 6) ours=$record/made

          claim 4 home
          if [ -s "$ours" ] && [ ! -e "$home" ]; then
            making "${home%/}"
            new=${home%/}.reconvene-new
            rm -rf "$new"
            mkdir -p "$new"
            [ ! -d /etc/skel ] || cp -a /etc/skel/. "$new"
            chmod 700 "$new"
            chown -hR "$name:" "$new"
            mv -T "$new" "${home%/}"
          fi

          if [ -n "$LOGIN_SHELL" ]; then
            claim 3 shell
            if [ "$(field 7)" != "$LOGIN_SHELL" ]; then
              making "$(field 7)"
              usermod --shell "$LOGIN_SHELL" "$name"
            fi
          fi

          for each in $groups; do
            claim 2 "$each"
            if ! is_member "$each"; then
              making "$each"
              gpasswd --add "$name" "$each"
            fi
          done

          printf '%s\n' "$KEYS" | while read -r key; do
            [ -n "$key" ] || continue
            claim 1 "$(printf %s "$key" | sha256sum | cut -c -32)"
            if ! as_account 'grep -qsxF -e "$1" "$0"' "$home/.ssh/authorized_keys" "$key"; then
              making "$key"
              as_account 'umask 077; mkdir -p "${0%/*}"; touch "$0"
                { awk 1 "$0"; printf "%s\n" "$1"; } >"$0.new"; sync "$0.new"; mv "$0.new" "$0"' "$home/.ssh/authorized_keys" "$key"
            fi
          done
      # Gives up what this step's earlier attempts claimed. As `undo`, that is everything.
      - run: &release |
          PATH=$PATH:/usr/sbin:/sbin
          field() { getent passwd "$name" | cut -d : -f "$1"; }
          # In the account's own home, root could be led elsewhere by a link.
          as_account() { setpriv --reuid "$(field 3)" --regid "$(field 4)" --clear-groups sh -ec "$@"; }
          is_member() { id -Gn "$name" | tr ' ' '\n' | grep -qxF -e "$1"; }
          take_back() {
            if [ "$kind" = 6 ]; then
              ! getent group "$name" >/dev/null || groupdel "$name" || echo "the group $name stays"
              return
            fi
            [ -n "$(field 1)" ] || return 0
            case $kind in
              1) as_account '[ -e "$0" ] || exit 0; umask 077
                   grep -vxF -e "$1" "$0" >"$0.new" || [ $? = 1 ]; sync "$0.new"; mv "$0.new" "$0"' \
                   "$(field 6)/.ssh/authorized_keys" "$1" ;;
              2) ! is_member "$1" || gpasswd --delete "$name" "$1" ;;
              3) usermod --shell "$1" "$name" ;;
              4) rm -rf "$1.reconvene-new"
                 as_account 'cd "$0" 2>/dev/null || exit 0
                   [ -s .ssh/authorized_keys ] || rm -f .ssh/authorized_keys .ssh/authorized_keys.new
                   rmdir .ssh 2>/dev/null || true' "$1"
                 if [ -d "$1" ] && { [ -z "$(ls -A "$1")" ] || diff -r --no-dereference /etc/skel "$1" >/dev/null; }; then
                   mv -T "$1" "$1.reconvene-new"
                   rm -rf "$1.reconvene-new"
                 fi
                 [ ! -e "$1" ] || printf '%s has been used, and stays\n' "$1" ;;
              5) userdel "$name" ;;
            esac
          }
          records=$RECONVENE_AGENT_DIR/recipes/account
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
                  name=${record##*/} kind=${name%%,*} name=${name#*,} name=${name%,*}
                  take_back "$(cat "$record/made")"
                  sync -f /etc
                fi
                rm -f "$record/made"
              fi
              rm "$claim"
            done
          done
    undo: *release
    check: |
      set -f
      name=$ACCOUNT
      fail() { printf '%s\n' "$*" >&2; exit 1; }
      field() { getent passwd "$name" | cut -d : -f "$1"; }
      # In the account's own home, root could be led elsewhere by a link.
      as_account() { setpriv --reuid "$(field 3)" --regid "$(field 4)" --clear-groups sh -ec "$@"; }
      is_member() { id -Gn "$name" | tr ' ' '\n' | grep -qxF -e "$1"; }
      [ -n "$(field 1)" ] || fail "there is no account $name"
      [ -z "$LOGIN_SHELL" ] || [ "$(field 7)" = "$LOGIN_SHELL" ] || fail "$name has another shell"
      for each in $(printf %s "$MEMBER_OF" | tr , ' '); do
        is_member "$each" || fail "$name is not in the group $each"
      done
      printf '%s\n' "$KEYS" | while read -r key; do
        [ -z "$key" ] || as_account 'grep -qsxF -e "$1" "$0"' "$(field 6)/.ssh/authorized_keys" "$key" ||
          fail "$name lacks a key"
      done
