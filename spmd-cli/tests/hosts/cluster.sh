#!/usr/bin/env bash
# Makes a login node and the hosts a, b and c, each with its own namespaces and its own sshd. They
# have no route to any other network. It needs root:
#
#   cluster.sh EMPTY_FOLDER
#
# It prints the id of a process on the login node and on each host, for nsenter, and removes
# everything when its standard input ends. Host N has 192.0.2.N on eth0 and 198.51.100.N on eth1.
# Its home is /run/home, and its TMPDIR is /run/tmp. The names are known only to ssh.
set -euo pipefail
if [[ $1 != --inside ]]; then
    exec unshare --net --mount --uts "$BASH" "$0" --inside "$1"
fi
folder=$2
hosts=(a b c)
nets=(192.0.2 198.51.100)

end() {
    local host
    for host in "${hosts[@]}"; do
        ip netns pids "$host" | xargs -r kill -KILL 2>/dev/null || true
    done
}

make_network() {
    local net number host
    ip link set lo up
    for host in "${hosts[@]}"; do
        ip netns add "$host"
        ip -n "$host" link set lo up
    done
    for net in 0 1; do
        ip link add "eth$net" up type bridge
        ip address add "${nets[net]}.254/24" dev "eth$net"
        for number in 1 2 3; do
            host=${hosts[number - 1]}
            ip link add "$host$net" up master "eth$net" type veth peer name "eth$net" netns "$host"
            ip -n "$host" -batch - <<<"address add ${nets[net]}.$number/24 dev eth$net
                link set eth$net up"
        done
    done
}

configure_ssh() {
    ssh-keygen -q -t ed25519 -N '' -f "$folder/host_key"
    ssh-keygen -q -t ed25519 -N '' -f "$folder/key"
    echo "* $(<"$folder/host_key.pub")" >"$folder/known_hosts"
    { cat /etc/passwd && echo 'tester:*:0:0::/run/home:/bin/bash'; } >"$folder/passwd"
    mount --bind "$folder/passwd" /etc/passwd
    cat >"$folder/sshd_config" <<CONFIG
HostKey $folder/host_key
AuthorizedKeysFile $folder/key.pub
AllowUsers tester
PermitRootLogin yes
StrictModes no
MaxStartups 100
PidFile none
SetEnv TMPDIR=/run/tmp
CONFIG
    cat >"$folder/ssh_config" <<CONFIG
User tester
IdentityFile $folder/key
IdentityAgent none
UserKnownHostsFile $folder/known_hosts
KexAlgorithms curve25519-sha256
Host a a.*
HostName ${nets[0]}.1
Host b b.*
HostName ${nets[0]}.2
Host c c.*
HostName ${nets[0]}.3
CONFIG
    mount --bind "$folder/ssh_config" /etc/ssh/ssh_config
}

mount -t tmpfs tmpfs /run
hostname login
trap end EXIT
make_network
configure_ssh
pids=($$)
for host in "${hosts[@]}"; do
    nsenter --net="/run/netns/$host" unshare --mount --uts sh -ec "
        hostname $host
        mount -t tmpfs -o mode=755 tmpfs /run
        mkdir /run/sshd /run/home /run/tmp
        exec /usr/sbin/sshd -D -f $folder/sshd_config -E $folder/$host.log" &
    pids+=($!)
    disown
done
for host in "${hosts[@]}"; do
    until grep -qs 'listening on 0.0.0.0' "$folder/$host.log"; do
        ((SECONDS < 30))
        sleep 0.01
    done
done
echo "${pids[@]}"
read -r _ || true
