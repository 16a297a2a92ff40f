# sshd      reached with: ssh -F "$TESTBED/sshd/ssh_config" testbed

sshd_up() {
    need openssh-server
    local d=$TESTBED/sshd port=$((PORT + 9))
    alive "$d/sshd.pid" && return
    rm -rf "$d"; mkdir -m 700 "$d"; mkdir -p "$d/home" /run/sshd
    ssh-keygen -q -t ed25519 -N '' -f "$d/host"
    ssh-keygen -q -t ed25519 -N '' -f "$d/client"
    echo "[127.0.0.1]:$port $(cat "$d/host.pub")" >"$d/known_hosts"
    printf '%s\n' "ListenAddress 127.0.0.1:$port" "HostKey $d/host" "PidFile $d/sshd.pid" "AuthorizedKeysFile $d/client.pub" \
        "AuthenticationMethods publickey" "KexAlgorithms curve25519-sha256" "UsePAM no" "StrictModes no" "DisableForwarding yes" \
        "SetEnv HOME=$d/home SLURM_CONF=$SLURM_CONF" >"$d/sshd_config"
    printf '%s\n' "Host testbed" "HostName 127.0.0.1" "Port $port" "IdentityFile $d/client" "IdentitiesOnly yes" \
        "UserKnownHostsFile $d/known_hosts" "BatchMode yes" >"$d/ssh_config"
    /usr/sbin/sshd -f "$d/sshd_config" -E "$d/sshd.log"
    until_ok alive "$d/sshd.pid"
}

sshd_down() { stop "$TESTBED/sshd/sshd.pid"; rm -rf "$TESTBED/sshd"; }
