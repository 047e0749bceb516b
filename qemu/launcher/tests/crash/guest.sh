#!/bin/sh
# Warns and oopses under each tracer, and ends in a panic. Each part prints "== NAME" and its findings.
# The console is silent until the panic, since qemu/run ends a guest soon after its first report.
set -u
top=/sys/kernel/tracing/rftrace
kernel=/proc/sys/kernel

part() {
	dmesg -c >/dev/null
	echo "== $1"
}

# An oops kills the shell that asks for it.
work() { sh -c "echo $* >/dev/workload" 2>/dev/null; }

# start DIRECTORY TRACER
start() {
	echo nop >"$1/current_tracer"
	echo 'wl_*' _printk print_modules >"$1/set_ftrace_filter"
	echo "$2" >"$1/current_tracer"
	echo 1 >"$1/tracing_on"
}

states() { echo "tracing_on $(cat $top/tracing_on) $(cat $top/instances/db/tracing_on)"; }

echo 0 >$kernel/printk
echo 0 >$kernel/panic_on_oops
insmod rftrace.ko tracer=nop
insmod workload.ko
mkdir $top/instances/db
start $top function_graph
start $top/instances/db function

part "warning, not heeded"
work warn
states

part "warning"
echo 1 >$kernel/traceoff_on_warning
echo >$top/trace
work warn
states
cat $top/trace

part "record, warning"
rftrace record -l 'wl_*' -o warned.data -- sh -c 'echo warn >/dev/workload' 2>&1
echo "status $?"
rftrace replay --color never warned.data 2>&1

part "slow, warning"
rftrace slow 10s -g wl_leaf -l 'wl_*' -a >slow.txt 2>&1 &
until grep -q Ctrl-C slow.txt; do sleep 0.1; done
work warn
wait $!
echo "status $?"
cat slow.txt
echo 0 >$kernel/traceoff_on_warning

part "oops, not heeded"
start $top function_graph
echo 1 >$top/instances/db/tracing_on
work oops
states
dmesg

part function_graph
echo 1 >$kernel/ftrace_dump_on_oops
start $top function_graph
work oops 100000
dmesg

part "second oops"
work oops
dmesg

part function
echo 0,db=orig_cpu >$kernel/ftrace_dump_on_oops
echo >$top/instances/db/trace
work oops 1
dmesg

echo 1 >$kernel/ftrace_dump_on_oops
echo nop >$top/instances/db/current_tracer
echo wl_request >$top/set_graph_function
echo slower_than 1ns >$top/capture_when
for tracer in capture call_graph; do
	part $tracer
	start $top $tracer
	work oops 1
	dmesg
done
echo >$top/set_graph_function
echo nop >$top/current_tracer

part record
rftrace record -l 'wl_*' -- sh -c 'echo oops 1 >/dev/workload' 2>&1
dmesg

part panic
echo 8 >/sys/module/rftrace/parameters/dump_kb
start $top function_graph
taskset 2 sh -c 'echo leaves 1000000000 >/dev/workload' &
taskset -p 1 $$ >/dev/null
until grep -q '^entries: [1-9]' $top/per_cpu/cpu1/stats; do sleep 0.1; done
echo 5 >$kernel/printk
echo ambush >/dev/workload
echo 1 >$top/snapshot
echo "the snapshot has been taken" >/dev/kmsg
