#!/bin/sh
# Boots a fresh Debian under the real system manager, with no network, and runs container_steps.sh in it.
# It needs root, debootstrap and systemd-container. TREE names a Debian tree to make once and use again.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
project=$here/../..
released=4fafd7a
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=${TREE:-$scratch/debian}
[ -d "$tree" ] || debootstrap --variant=minbase \
    --include=systemd,systemd-sysv,dbus,python3-venv,mosquitto,mosquitto-clients,curl bookworm "$tree" >/dev/null
cp -a "$tree" "$scratch/root"

mkdir "$scratch/released" "$scratch/root/test"
git -C "$project" archive $released | tar -x -C "$scratch/released"
"$scratch/released/systemd/bundle.sh" "$scratch/root/test/old" --arch "$(uname -m)" >/dev/null
"$project/systemd/bundle.sh" "$scratch/root/test/new" --arch "$(uname -m)" >/dev/null
cp "$here/container_steps.sh" "$scratch/root/test/"
cat >"$scratch/root/etc/systemd/system/steps.service" <<END
[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
ExecStart=/bin/sh -c '/bin/sh -ex /test/container_steps.sh >/test/log 2>&1'
END
ln -s ../steps.service "$scratch/root/etc/systemd/system/multi-user.target.wants/"
timeout 600 systemd-nspawn --quiet --boot --private-network --register=no --keep-unit --console=passive \
    --directory "$scratch/root" >/dev/null || true
cat "$scratch/root/test/log"
grep -qx 'all steps passed' "$scratch/root/test/log"
