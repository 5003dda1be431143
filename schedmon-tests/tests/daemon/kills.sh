# shellcheck shell=dash
# In a guest: starts the daemon $1 and ends it with SIGKILL $2 times, beside a crowd of $3 threads.
# The other workloads of the benchmark take turns. Odd rounds scrape first, and are killed during a
# second scrape; even ones are killed as soon as the daemon serves.
count() { bpftool "$1" show | grep -c '^[0-9]' || true; }
loaded() { echo "$(count prog) programs, $(count map) maps, $(count link) links"; }
scrape() { wget -qO- http://127.0.0.1:10773/metrics; }
switches() { awk '$1 == "ctxt" { print $2 }' /proc/stat; }
# Emulated CPUs are soon full. In cgroups of their own, the loads leave the daemon its share.
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/crowd /sys/fs/cgroup/load
echo 25 | tee /sys/fs/cgroup/*/cpu.weight >/dev/null
as_load() { echo 0 >/sys/fs/cgroup/load/cgroup.procs && exec setsid "$@"; }

before=$(loaded)
# Debian's server is this tool under another name.
ln -s /usr/local/bin/redis-check-rdb /tmp/redis-server
/tmp/redis-server --save '' >/dev/null &
mkfifo /tmp/go
workload crowd crowd "$3" </tmp/go >/tmp/crowd &
crowd=$!
exec 3>/tmp/go
echo >&3
until grep -q 'done' /tmp/crowd; do kill -0 $crowd; sleep 0.2; done
echo $crowd >/sys/fs/cgroup/crowd/cgroup.procs

for round in $(seq "$2"); do
    case $((round % 3)) in
    0) as_load taskset 2 workload pipe ping-pong 1000000000 </dev/null >/dev/null & ;;
    1) as_load perf bench sched messaging -g 5 -l 1000000 >/dev/null & ;;
    2) as_load redis-benchmark -c 1 -t get -n 1000000000 >/dev/null & ;;
    esac
    load=$!
    : >/tmp/log
    "$1" serve 2>/tmp/log &
    daemon=$!
    until grep -q serving /tmp/log; do
        kill -0 $daemon || { cat /tmp/log; exit 1; }
        sleep 0.1
    done
    [ "$round" -gt 1 ] || echo "with the daemon: $(loaded)"
    if [ $((round % 2)) = 1 ]; then
        scrape | grep -q '^schedmon_threads{.*process="crowd"'
        scrape >/dev/null 2>&1 &
        sleep "0.0$((round % 10))"
    fi
    kill -9 $daemon
    status=0
    wait $daemon 2>/dev/null || status=$?
    [ $status = 137 ]
    kill -9 -$load
    echo "round $round killed, $(cut -d' ' -f1 /proc/uptime) s and $(switches) switches after boot"
done

kill -9 $crowd
for _ in $(seq 60); do
    [ "$(loaded)" != "$before" ] || break
    sleep 1
done
echo "before: $before; after: $(loaded)"
[ "$(loaded)" = "$before" ]
echo "tainted: $(cat /proc/sys/kernel/tainted); the kernel's log since boot ended:"
dmesg
