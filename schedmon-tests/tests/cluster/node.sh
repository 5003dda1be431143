#!/bin/bash
# node.sh KUBERNETES RUNTIME: a one-node Kubernetes cluster, from the tools in these two folders.
#
# It prints "ready", and runs until its stdin closes, so it ends with its caller however that ends.
# Its network, mounts and files are private and vanish with it. Only its cgroups need removing.
set -euo pipefail
[ "${1-}" = --unshared ] || exec unshare --net --mount --uts bash "$0" --unshared "$@"

kubernetes=$2
runtime=$3
cgroup=schedmon-test-$$-node
address=10.77.0.1
state=/run/node
export PATH=$kubernetes/bin:$runtime/usr/bin:$runtime/usr/sbin:$PATH:/usr/sbin:/sbin
export HOME=$state KUBECONFIG=$state/kubeconfig
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

# Every process of the node, pods and shims included, is somewhere in its pids cgroup.
take_down() {
    local status=$? pids hierarchy
    set +e
    trap '' PIPE INT TERM HUP
    [ "$status" = 0 ] || tail -n 15 "$state"/*.log >&2
    for _ in $(seq 600); do
        mapfile -t pids < <(find "/sys/fs/cgroup/pids/$cgroup" -name cgroup.procs -exec cat {} +)
        [ ${#pids[@]} != 0 ] || break
        kill -KILL "${pids[@]}" 2>/dev/null
        sleep 0.1
    done
    for hierarchy in /sys/fs/cgroup/*/; do
        [ ! -d "$hierarchy$cgroup" ] || await find "$hierarchy$cgroup" -depth -type d -delete
    done
}

await() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" >&2; return 1; }
        sleep 0.25
    done
}

# Starts a program in the cgroups that systemd would give it. Left in its caller's cpu cgroup, it
# would be named after that.
service() {
    local unit=$cgroup/system.slice/$1.service
    mkdir -p /sys/fs/cgroup/{pids,cpu}/"$unit"
    (echo 0 >"/sys/fs/cgroup/pids/$unit/cgroup.procs" &&
        echo 0 >"/sys/fs/cgroup/cpu/$unit/cgroup.procs" && exec "$@") >"$1.log" 2>&1 </dev/null &
    disown
}

make_cgroups() {
    local hierarchy file
    for hierarchy in /sys/fs/cgroup/*/; do mkdir -p "$hierarchy$cgroup"; done
    for file in cpuset.cpus cpuset.mems; do
        cat "/sys/fs/cgroup/cpuset/$file" >"/sys/fs/cgroup/cpuset/$cgroup/$file"
    done
    echo 4G >"/sys/fs/cgroup/memory/$cgroup/memory.limit_in_bytes"
    # So that pods compete mostly with each other, even on a busy machine.
    echo 8192 >"/sys/fs/cgroup/cpu/$cgroup/cpu.shares"
}

isolate() {
    local folder setting
    for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $folder; done
    mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing
    mkdir -p $state/{cni,static-pods}
    cd $state
    # Machine-wide settings are read-only here, and those that the kubelet insists on are files.
    for folder in /proc/sys/{vm,kernel}; do mount --bind -o ro "$folder" "$folder"; done
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        echo "${setting#*=}" >"${setting##*/}"
        mount --bind "${setting##*/}" "/proc/sys/${setting%=*}"
    done
    # unshare made every mount private, so this shares them only among the node's own processes.
    mount --make-rshared /
    hostname node1
    ip link set lo up
    ip link add cni0 type bridge
    ip address add $address/24 dev cni0
    ip link set cni0 up
}

configure() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >tokens.csv
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=node1 -keyout tls.key -out tls.crt \
        -addext subjectAltName=IP:127.0.0.1,IP:$address 2>/dev/null
    cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: tls.crt}}]
users: [{name: admin, user: {token: "$token"}}]
END
    chmod 600 kubeconfig tokens.csv
    cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.77.0.0/24"}}]}
END
    cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:1"
  # Root may lack CAP_SYS_RESOURCE, and a profile would be loaded machine-wide.
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$(dirname "$(find "$kubernetes" -name host-local -print -quit)")"
  conf_dir = "$state/cni"
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: /$cgroup
staticPodPath: $state/static-pods
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
failSwapOn: false
protectKernelDefaults: true
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [10.96.0.10]
volumePluginDir: $state/volume-plugins
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
}

start() {
    service etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
        --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
    service containerd --config containerd.toml
    service kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$address \
        --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv \
        --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
        --service-account-key-file=tls.key --service-account-signing-key-file=tls.key \
        --service-account-issuer=https://kubernetes.default.svc \
        --kubelet-preferred-address-types=InternalIP
    await test -S /run/containerd/containerd.sock
    await kubectl get --raw /readyz
    service kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
        --service-account-private-key-file=tls.key --root-ca-file=tls.crt \
        --flex-volume-plugin-dir=$state/volume-plugins
    service kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
    service kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip=$address
    await kubectl wait --for=condition=Ready node/node1 --timeout=5s
    await kubectl get serviceaccount default
}

trap take_down EXIT
make_cgroups
isolate
configure
start
echo ready
cat >/dev/null
