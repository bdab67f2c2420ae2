#!/bin/bash
# Times the command's verbs on three nodes, each in a process of its own: for 10 pairs and for 500,000.
set -eu
dir=$(mktemp -d)
trap 'kill $(jobs -p); wait; rm -rf "$dir"' EXIT
go build -C "$(dirname "$0")/.." -o "$dir/rangekit" ./cmd/rangekit
cd "$dir"
./rangekit init 1 >/dev/null
export RANGEKIT_ADDR=
for node in 1 2 3; do
	mkfifo "$node.out"
	./rangekit start "$node" --listen 127.0.0.1:0 --join "$RANGEKIT_ADDR" --json --log-level error >"$node.out" &
	RANGEKIT_ADDR=$(head -n 1 "$node.out" | grep -o '127[0-9.:]*')
done
./rangekit policy wait >/dev/null 2>&1

timed() {
	TIMEFORMAT="$pairs pairs, ${*:1:2}: %R s"
	time ./rangekit "$@" >/dev/null 2>log || { cat log; exit 1; }
}

for pairs in 10 500000; do
	seq -f '{"key":"k%08.0f","value":"'"$(printf '%0100d' 0)"'"}' "$pairs" >pairs.json
	timed import --pairs pairs.json
	timed export archive
	timed import --verify archive
	timed count
	timed scan --reverse
	timed watch --limit "$pairs"
	timed get --read-from=nearest $(seq -f 'k%08.0f' 10)
	timed delete --all
	timed import archive
	timed batch pairs.json
	timed delete --all
done
