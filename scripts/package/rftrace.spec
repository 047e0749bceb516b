# `make rpm` fills in the version, and builds this in the checkout.

# The command is built without debug information, and with flags of its own.
%global debug_package %{nil}
%undefine _auto_set_build_flags
%global module %{name}/%{version}
%global module_source %{_usrsrc}/%{name}-%{version}

Name:           rftrace
Version:        @VERSION@
Release:        1%{?dist}
Summary:        Function and call-graph tracer for Linux
License:        GPL-2.0-only AND (GPL-2.0-only OR MIT) AND (MIT OR Apache-2.0)
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  cargo >= 1.85, gcc-c++, make
%if !0%{?suse_version}
BuildRequires:  libstdc++-static
%endif
# Fedora and SUSE have different names for bindgen's package.
Requires:       dkms >= 3.0.11, rust >= 1.85, rust-src, /usr/bin/bindgen, gcc, make, openssl
Requires(preun): dkms
Suggests:       mokutil

%description
rftrace shows which kernel functions ran, who called them, how long they took
and where an error came from.

This package has the rftrace command, and the source of its kernel module for
DKMS. The module needs Linux 6.12 or later, and that kernel's headers.

%prep
%autosetup

%install
make install DESTDIR=%{buildroot} PREFIX=%{_prefix} ARCH=%{_target_cpu}

# In an upgrade, this runs after the old package's preun has removed its modules.
%posttrans
%{module_source}/scripts/dkms-install || :

%preun
[ -z "$(dkms status %{module})" ] || dkms remove %{module} --all || :

%postun
[ "$1" != 0 ] || rm -rf /var/cache/rftrace

%files
%{_bindir}/rftrace
%{_mandir}/man1/rftrace*.1*
%{_datadir}/bash-completion/completions/rftrace
%{_datadir}/fish/vendor_completions.d/rftrace.fish
%{_datadir}/zsh/*/_rftrace
%doc %{_datadir}/doc/rftrace
%{module_source}
