# Run by container.sh, as root in a booted Debian. Any command that fails ends it.
config=/etc/prognosd/prognosd.toml
state=/var/lib/prognosd
trap 'journalctl --no-pager -n 30 -u prognosd' EXIT
cli() { runuser -u prognosd -- prognosd "$@" -c $config; }
soon() { for _ in $(seq 120); do (set +x; eval "$1") >/dev/null 2>&1 && return; sleep 1; done; false; }
cycles() { cli export cycles --json | wc -l; }

: The last release, with cycles, a pause and a backlog of its own.
/test/old/install.sh
systemd-run --unit=sim "$(readlink /opt/prognosd/current)/bin/prognosd" sim
soon 'cli status && [ $(cycles) -ge 9 ]'
cli send pause-learning sim-cell1
systemctl stop mosquitto
soon 'cli status --json | grep -E "\"backlog\":[0-9]{3}"'
cli export cycles --json | grep '"cycle":1,' | cut -d , -f 1-5 >/test/before

: The upgrade keeps all of it.
/test/new/install.sh
[ -f $state/format-1/history.sqlite ]
cli export cycles --json | grep '"cycle":1,' | cut -d , -f 1-5 | cmp - /test/before
cli status --json | grep -q '"learning":false'
cli status --json | grep -qE '"backlog":[0-9]{3}'
systemctl start mosquitto
stored=$(cycles)
soon 'cli status && [ $(cycles) -gt $stored ]'
cli status --json | grep -q '"dropped":0'
mosquitto_sub -h 127.0.0.1 -t 'prognosd/+/batteries/+/rul' -C 1 -W 60
curl --fail --silent --output /dev/null http://127.0.0.1:9180/
id -nG prognosd | grep -qw dialout

: A good reload, and a bad one.
sed -i 's/^eol_ah = .*/eol_ah = 1.25/' $config
systemctl reload prognosd
soon 'cli status --json | grep "\"eol_ah\":1.25"'
sed -i 's/^eol_ah/eol_ahh/' $config
if systemctl reload prognosd; then false; fi
systemctl is-active prognosd
sed -i 's/^eol_ahh/eol_ah/' $config
[ "$(systemctl show prognosd --value -p NRestarts)" = 0 ]

: Removal keeps the data, and a fresh install goes on from it.
stored=$(cycles)
/test/new/install.sh --remove
if systemctl is-active prognosd || [ -e /opt/prognosd ] || [ -L /usr/local/bin/prognosd ]; then false; fi
/test/new/install.sh
[ "$(cycles)" -ge "$stored" ]

: So does a box with nothing on it.
/test/new/install.sh --remove
rm -r $state /etc/prognosd
userdel prognosd
/test/new/install.sh
systemctl is-active prognosd
id -nG prognosd | grep -qw dialout
if journalctl -u prognosd | grep -e Traceback -e 'Failed with result'; then false; fi
set +x
echo 'all steps passed'
