# k8s       etcd, API server and Job controller (needs micromamba); no kubelet, so pods never run by themselves

k8s_env() { echo "export KUBECONFIG=$TESTBED/k8s/kubeconfig"; }

k8s_up() {
    from_conda k8s kubernetes-server=1.34 etcd
    local d=$TESTBED/k8s bin=$TESTBED/conda/k8s/bin token
    local api=https://127.0.0.1:$((PORT + 6)) etcd=http://127.0.0.1:$((PORT + 7)) peer=http://127.0.0.1:$((PORT + 8))
    alive "$d/controller.pid" && return
    rm -rf "$d"; mkdir -m 700 "$d"
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$d/tokens.csv"
    openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=testbed -addext subjectAltName=IP:127.0.0.1 \
        -keyout "$d/tls.key" -out "$d/tls.crt" 2>/dev/null
    cat >"$d/kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: testbed
clusters: [{name: testbed, cluster: {server: "$api", certificate-authority: "$d/tls.crt"}}]
users: [{name: testbed, user: {token: "$token"}}]
contexts: [{name: testbed, context: {cluster: testbed, user: testbed, namespace: default}}]
END
    local get=(curl -sf -m 2 --noproxy '*' --cacert "$d/tls.crt" -H "Authorization: Bearer $token")
    daemon "$d/etcd" "$bin/etcd" --data-dir "$d/data" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
    daemon "$d/api" "$bin/kube-apiserver" --etcd-servers "$etcd" --secure-port $((PORT + 6)) \
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --external-hostname 127.0.0.1 \
        --endpoint-reconciler-type none --service-cluster-ip-range 127.77.0.0/24 \
        --tls-cert-file "$d/tls.crt" --tls-private-key-file "$d/tls.key" --cert-dir "$d" \
        --token-auth-file "$d/tokens.csv" --authorization-mode RBAC --anonymous-auth=false --service-account-issuer "$api" \
        --service-account-key-file "$d/tls.key" --service-account-signing-key-file "$d/tls.key"
    until_ok "${get[@]}" "$api/readyz"
    daemon "$d/controller" "$bin/kube-controller-manager" --kubeconfig "$d/kubeconfig" --secure-port 0 --leader-elect=false \
        --bind-address 127.0.0.1 --controllers job,garbagecollector,serviceaccount,namespace,ttl-after-finished
    until_ok "${get[@]}" "$api/api/v1/namespaces/default/serviceaccounts/default"   # pods are refused before this
}

k8s_down() { stop "$TESTBED"/k8s/{controller,api,etcd}.pid; rm -rf "$TESTBED/k8s"; }
