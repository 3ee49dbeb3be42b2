#!/usr/bin/env bash
# Times `spmd run --hosts` on the tests' three hosts, and kills the ranks of a training job there. It
# needs root and openssh-server:
#
#   cargo build --release -p spmd-cli -p spmd-examples --bin spmd --example hello --example train --features train
#   spmd-cli/benches/hosts.sh start
#   spmd-cli/benches/hosts.sh kills 200
set -euo pipefail
cd "$(dirname "$0")/../.."
spmd=$PWD/target/release/spmd
examples=$PWD/target/release/examples
folder=$(mktemp -d)
exec 3> >(spmd-cli/tests/hosts/cluster.sh "$folder" >"$folder/pids")
trap 'exec 3>&-; rm -r "$folder"' EXIT
until read -ra pids <"$folder/pids"; do
    ((SECONDS < 30))
    sleep 0.1
done 2>/dev/null
hosts=(a b c)

# Runs a command on the login node, which is 0, or on one of the hosts.
on() {
    nsenter --target "${pids[$1]}" --net --mount --uts --wd=. "${@:2}"
}

# The median of 5 runs, in milliseconds.
time_ms() {
    local began
    for _ in {1..5}; do
        began=${EPOCHREALTIME/[.,]/}
        "$@" >/dev/null </dev/null
        echo $(((${EPOCHREALTIME/[.,]/} - began) / 1000))
    done | sort -n | sed -n 3p
}

bare_ssh() {
    printf '%s\n' "$@" | on 0 xargs -P 0 -I HOST ssh -n HOST true
}

start() {
    local delay count host names
    for delay in 0 1; do
        for host in 1 2 3; do
            on "$host" sh -c "echo 'sleep $delay' >/run/home/.bashrc"
        done
        for count in 1 16; do
            names=()
            for ((host = 0; host < count; host++)); do
                names+=("${hosts[host % 3]}.$host")
            done
            echo "$count hosts whose login script takes $delay s:" \
                "$(IFS=, && time_ms on 0 "$spmd" run --hosts "${names[*]}" "$examples/hello") ms," \
                "and ssh alone $(time_ms bare_ssh "${names[@]}") ms"
        done
    done
}

# Trains again and again, until that many ranks have been killed and replaced.
kills() {
    local wanted=$1 replaced=0 jobs=0 train=("$examples/train" 400) expected launcher victims
    expected=$("$spmd" run -n 5 "${train[@]}" | tail -n 1)
    RANDOM=1
    while ((replaced < wanted)); do
        : >"$folder/out"
        : >"$folder/errors"
        on 0 "$spmd" run --hosts a:2,b:2,c:1 --copy --respawn 1000 "${train[@]}" \
            </dev/null >>"$folder/out" 2>>"$folder/errors" &
        launcher=$!
        # A rank that dies after the others' last call cannot be replaced.
        while sleep "0.$((RANDOM % 2))$((RANDOM % 10))" && kill -0 "$launcher" &&
            ! grep -q '^epoch 3..:' "$folder/out" && ((replaced + $(respawns) < wanted)); do
            mapfile -t victims < <(pgrep --ns "${pids[1 + RANDOM % 3]}" --nslist net --exact train)
            ((${#victims[@]} == 0)) || kill -KILL "${victims[RANDOM % ${#victims[@]}]}" || true
        done
        if ! wait "$launcher" || [[ $(tail -n 1 "$folder/out") != "$expected" ]]; then
            tail "$folder/out" "$folder/errors"
            exit 1
        fi
        replaced=$((replaced + $(respawns))) jobs=$((jobs + 1))
    done
    echo "$replaced ranks were replaced in $jobs jobs, and in each, as if undisturbed, $expected"
}

respawns() {
    grep -c '; respawn' "$folder/errors" || true
}

"$@"
