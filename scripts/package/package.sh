# shellcheck shell=bash
# Shared by the scripts that install rftrace.

# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

# shellcheck disable=SC2034 # used by the scripts that source this file
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$repo/Cargo.toml")
