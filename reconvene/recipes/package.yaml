# Packages, by apt, dnf or apk. Undoing removes those that it installed, once nothing else needs them.
params:
  name:   # one, or a list
steps:
  package:
    env:
      PACKAGES: "${{ params.name if params.name is string else params.name | join(' ') }}"
    do:
      - run: |
          set -f
          fail() { printf '%s\n' "$*" >&2; exit 1; }
          export LC_ALL=C DEBIAN_FRONTEND=noninteractive
          for manager in apt-get dnf apk ""; do command -v "$manager" >/dev/null && break; done
          # Waits for whoever else holds the package manager's lock. No daemon that it starts inherits ours.
          patiently() {
            until "$@" >"$records/.output" 2>&1 9>&-; do
              cat "$records/.output"
              grep -qE 'Could not get lock|locked by another process|Unable to lock database: .*(unavailable|again)' \
                "$records/.output" || return 1
              sleep 2
            done
            cat "$records/.output"
          }
          apt_get() {
            patiently apt-get -q -y -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=0 \
              -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@"
          }
          # Even in part.
          is_there() {
            case $manager in
              apt-get) dpkg-query -W -f '${db:Status-Status}\n' "$1" | grep -qvE '^(not-installed|config-files)' ;;
              dnf) rpm -q "$1" ;;
              *) apk info -e "$1" ;;
            esac >/dev/null 2>&1
          }
          has() {
            case $manager in
              apt-get) dpkg-query -W -f '${db:Status-Status}\n' "$1" | grep -qE '^(installed|triggers-)' ;;
              dnf) rpm -q "$1" ;;
              *) apk info -e "$1" ;;
            esac >/dev/null 2>&1
          }
          [ -n "$manager" ] || fail "this node has none of apt-get, dnf and apk"
          for name in $PACKAGES; do
            case $name in [!A-Za-z0-9]* | *[!A-Za-z0-9+._:-]* | *-) fail "not the name of a package: $name" ;; esac
          done
          records=$RECONVENE_AGENT_DIR/recipes/package
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          missing=
          for name in $PACKAGES; do
            mkdir -p "$records/$name"
            : >"$records/$name/by,$RECONVENE_STACK,$RECONVENE_STEP,$RECONVENE_ATTEMPT"
            is_there "$name" || : >"$records/$name/made"
            has "$name" || missing="$missing $name"
          done
          [ -n "$missing" ] || exit 0
          sync -f "$records"
          case $manager in
            apt-get)
              # Finish what an interrupted dpkg left. What it had half unpacked must be installed again.
              patiently dpkg --force-confdef --force-confold --configure -a || true
              torn=$(dpkg-query -W -f '${db:Status-Eflag} ${binary:Package}\n' | sed -n 's/^reinstreq //p')
              set -- install --no-remove --no-install-recommends --reinstall $missing $torn
              apt_get "$@" || {
                apt_get update || true
                [ -z "$(dpkg --audit)" ] || apt_get install --fix-broken --no-remove --reinstall $torn
                apt_get "$@"
              }
              ;;
            dnf) patiently dnf -y install $missing ;;
            apk) patiently apk add --update-cache $missing ;;
          esac
          for name in $missing; do
            has "$name" || fail "$name only stands for another package: give that one's name"
          done
      # Gives up what this step's earlier attempts claimed. As `undo`, that is everything.
      - run: &release |
          export LC_ALL=C DEBIAN_FRONTEND=noninteractive
          for manager in apt-get dnf apk ""; do command -v "$manager" >/dev/null && break; done
          # Waits for whoever else holds the package manager's lock. No daemon that it starts inherits ours.
          patiently() {
            until "$@" >"$records/.output" 2>&1 9>&-; do
              cat "$records/.output"
              grep -qE 'Could not get lock|locked by another process|Unable to lock database: .*(unavailable|again)' \
                "$records/.output" || return 1
              sleep 2
            done
            cat "$records/.output"
          }
          apt_get() {
            patiently apt-get -q -y -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=0 \
              -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@"
          }
          # Even in part.
          is_there() {
            case $manager in
              apt-get) dpkg-query -W -f '${db:Status-Status}\n' "$1" | grep -qvE '^(not-installed|config-files)' ;;
              dnf) rpm -q "$1" ;;
              *) apk info -e "$1" ;;
            esac >/dev/null 2>&1
          }
          is_needed() {
            case $manager in
              apt-get) [ "$(apt-get -s remove "$1" | grep -cE '^(Remv|Inst) ')" -gt 1 ] ;;
              dnf) ! rpm -e --test "$1" ;;
              *) false ;;   # apk itself keeps what is needed
            esac
          }
          records=$RECONVENE_AGENT_DIR/recipes/package
          mkdir -p "$records"
          exec 9>"$records/.lock"
          flock 9
          for step in $RECONVENE_STEP $RECONVENE_WAS; do
            for claim in "$records"/*/"by,$RECONVENE_STACK,$step,"*; do
              [ "${claim##*,}" = "$RECONVENE_ATTEMPT" ] || rm -f "$claim"
            done
          done
          again=true
          while $again; do
            again=false
            for made in "$records"/*/made; do
              set -- "${made%/*}"/by,*
              [ -e "$made" ] && [ ! -e "$1" ] || continue
              name=${made%/made} name=${name##*/}
              if is_there "$name"; then
                [ "$manager" != apt-get ] || patiently dpkg --force-confdef --force-confold --configure -a || true
                if is_needed "$name"; then echo "$name stays while other packages need it"; continue; fi
                case $manager in
                  apt-get) apt_get -o Dpkg::Options::=--force-remove-reinstreq remove --no-auto-remove "$name" ;;
                  dnf) patiently dnf -y --setopt=clean_requirements_on_remove=false remove "$name" ;;
                  apk) patiently apk del "$name" ;;
                esac
                again=true
              fi
              rm "$made"
            done
          done
    undo: *release
    check: |
      set -f
      for manager in apt-get dnf apk ""; do command -v "$manager" >/dev/null && break; done
      has() {
        case $manager in
          apt-get) dpkg-query -W -f '${db:Status-Status}\n' "$1" | grep -qE '^(installed|triggers-)' ;;
          dnf) rpm -q "$1" ;;
          *) apk info -e "$1" ;;
        esac >/dev/null 2>&1
      }
      for name in $PACKAGES; do
        has "$name" || { echo "$name is not installed"; exit 1; }
      done
