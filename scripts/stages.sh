# shellcheck shell=bash
# Runs stages of tests to the end, whatever fails, and adds up libtest's "test result:" lines.

passed=0
failed=0
reasons=

# stage NAME COMMAND...: a stage that breaks or runs nothing counts as one failure.
stage() {
	local name=$1 log status=0 good bad
	shift
	say "running the $name"
	log=$(mktemp)
	"$@" 2>&1 | tee "$log" || status=$?
	read -r good bad < <(awk '/^test result: / { good += $4; bad += $6 } END { print good + 0, bad + 0 }' "$log")
	if [ "$bad" != 0 ] || [ "$status" != 0 ] || [ "$good" = 0 ]; then
		reasons+="The $name failed, with exit status $status after $good passed tests:"$'\n'
		reasons+=$(reasons_in "$log")$'\n'
		[ "$bad" != 0 ] || bad=1
	fi
	rm "$log"
	passed=$((passed + good)) failed=$((failed + bad))
}

# reasons_in LOG: each failed test's message, the log's end, and each complaint of the launcher
# with the last test that had begun.
reasons_in() {
	grep -a -A 6 '^---- ' "$1" || true
	tail -n 3 "$1"
	awk '/^rftrace: booting / { test = "" }
		/^test [^ ]+ +[.][.][.]/ { test = "In or after " $2 ":\n" }
		/rftrace: the guest/ { print test $0 }' "$1"
}

# in_background NAME COMMAND...: keeps its output for await_background.
in_background() {
	say "starting the $1 in the background"
	shift
	background_log=$(mktemp)
	trap 'rm -f "$background_log"' EXIT
	"$@" >"$background_log" 2>&1 &
	background=$!
}

await_background() {
	wait "$background" || background_status=$?
}

# Prints what the background command has printed, and ends with its status.
replay_background() {
	cat "$background_log"
	return "${background_status:-0}"
}

# Repeats the failures, which can lie a thousand lines up.
total() {
	printf %s "$reasons"
	echo "$passed passed, $failed failed"
	[ "$failed" = 0 ]
}
