# shellcheck shell=bash
# Makes the Rust metadata that Debian's header packages lack.

# The options of a kernel, without those that only describe the tools that built it.
kernel_options() {
	grep -E '=[ym]$' "$1/.config" | grep -vE '^CONFIG_(AS|CC|GCC|LD|PAHOLE|RUSTC|TOOLS)_' | sort
}

rustc_of() { grep '^CONFIG_RUSTC_VERSION=' "$1/.config"; }

# regenerate_metadata DIR HEADERS RELEASE: makes DIR/build, a tree to build Rust modules in, from
# DIR/source and the installed or unpacked HEADERS of the same version.
regenerate_metadata() {
	local dir=$1 headers=$2 release=$3 changed
	local make=(make -C "$dir/source" O="$dir/build" KERNELRELEASE="$release" -j"$(nproc)")
	grep -q '^CONFIG_RUST=y' "$headers/.config" || die "the kernel $release cannot take Rust modules"

	say "regenerating the Rust metadata of $release (about three minutes, once)"
	mkdir "$dir/build"
	cp "$headers/.config" "$dir/build/"
	MAKEFLAGS='' logged "$dir.log" "${make[@]}" rustavailable olddefconfig
	[ "$(rustc_of "$headers")" = "$(rustc_of "$dir/build")" ] ||
		die "the kernel $release was built by another rustc than $(rustc --version)"
	# Kconfig silently drops what a missing tool cannot build, and that changes the layout of types.
	changed=$(comm -3 <(kernel_options "$headers") <(kernel_options "$dir/build") | xargs)
	[ -z "$changed" ] || die "these options of $release do not survive here; a tool such as pahole is missing: $changed"

	MAKEFLAGS='' logged "$dir.log" "${make[@]}" modules_prepare
	cp "$headers/Module.symvers" "$dir/build/"
}
