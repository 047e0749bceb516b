# shellcheck shell=bash
# What the set-up needs from the host, and what it takes over from the host's apt.

check_host() {
	[ "$(uname -m)" = x86_64 ] || die "the toolchain and the guests need an x86-64 host"
	[ -L /lib ] || die "the toolchain needs a host whose /lib and /bin are links into /usr (package usrmerge)"
}

check_keyring() {
	local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
	[ -r $keyring ] || die "Debian's keyring $keyring is missing; reinstall debian-archive-keyring"
}

# Runs a command in a private mount namespace, where it may mount.
unshare=(unshare --mount)
[ "$(id -u)" = 0 ] || unshare+=(--map-root-user)

check_namespaces() {
	"${unshare[@]}" true && return
	[ "$(id -u)" != 0 ] || die "cannot make a mount namespace; a container needs CAP_SYS_ADMIN for that"
	die "user namespaces are restricted here. Run as root, or have an administrator allow them:
  sysctl kernel.apparmor_restrict_unprivileged_userns=0    (Ubuntu)
  sysctl kernel.unprivileged_userns_clone=1                (Debian)
  sysctl user.max_user_namespaces=10000                    (if it is 0)"
}

# Debian's packages make files for several users, so installing them takes a range of ids.
check_subordinate_ids() {
	local user file
	user=$(id -un)
	for file in /etc/subuid /etc/subgid; do
		grep -qs "^$user:" $file || die "$user has no range in $file. As root, give it one that is free:
  usermod --add-subuids 200000-265535 --add-subgids 200000-265535 $user"
	done
}

# Prints the mirror that a Debian host uses for its own release, and nothing on other systems.
host_mirror() (
	# shellcheck source=/dev/null
	. /etc/os-release
	[ "$ID" = debian ] || return 0
	# shellcheck disable=SC2016 # apt's own variables
	uri=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
		sed -nE "s/^(${VERSION_CODENAME:-}|stable|testing|unstable|sid) main //p" | grep -m 1 -E '/debian/?$|^mirror')
	case $uri in
	mirror+file:*) grep -m 1 -oE '^https?://\S+' "${uri#mirror+file:}" ;; # cloud images
	http*) echo "$uri" ;;
	esac
	return 0
)

# Prints the host's settings for reaching a mirror, as lines of apt.conf.
host_apt_settings() {
	apt-config dump | grep -iE '^Acquire::(https?::Proxy|Check-Valid-Until|Check-Date)[^ ]* "[^"]'
}
