# SPDX-License-Identifier: GPL-2.0-only
#
# The project's commands. The kernel's build system does not read this file, but Kbuild.

KDIR ?= /lib/modules/$(shell uname -r)/build
KERNELS ?= stock stable arm64
PREFIX ?= /usr/local

.PHONY: all run module install uninstall deb rpm test test-long test-full stress fuzz bench lint rust-analyzer clean help

all: ## Build the module for the default guest, and build/bin/rftrace
	@scripts/build-module stock .
	@scripts/build-static rftrace

run: ## Boot a guest, load the module and show a call graph
	@scripts/demo

module: ## Build rftrace.ko here for the kernel in KDIR (default: the running one)
	@scripts/module "$(KDIR)" $(MAKEOVERRIDES)

install: ## Install the command, the docs and a DKMS tree in DESTDIR and PREFIX (default: /usr/local)
	@scripts/package/install "$(DESTDIR)$(PREFIX)/" $(ARCH)
	@[ -n "$(DESTDIR)" ] || echo "rftrace: installed; 'rftrace doctor' says how to build the module"

uninstall: ## Remove what install has put there
	@scripts/package/install --undo "$(DESTDIR)$(PREFIX)/"

deb: ## Make a Debian package of the same, in build/, for ARCH (default: the host's)
	@scripts/package/deb $(ARCH)

rpm: ## Make an RPM package likewise
	@scripts/package/rpm $(ARCH)

test: ## Run the host's tests, and the quick guest tests on KERNELS (default: stock stable arm64)
	@scripts/test quick $(KERNELS)

test-long: ## Run what CI adds: the long guest tests, and the debug kernel's safety tests
	@scripts/test long

test-full: ## Run every test on every kernel, then stress and fuzz
	@scripts/test full
	@tests/outside-readers/run
	@tests/outside-readers/perfetto
	@tests/package
	@$(MAKE) --no-print-directory -j1 stress fuzz

stress: ## Load, unload and trace under load for a long time, with a printed seed
	@tests/stress

fuzz: ## Fuzz each parser and the page decoder for FUZZ_SECONDS (default: 30)
	@tests/fuzz/run

bench: ## Measure rftrace beside the kernel's tracers
	@tests/bench/run

lint: ## Check formatting, clippy, shell scripts, layering, machine code and licences
	@scripts/lint

rust-analyzer: ## Write rust-project.json, for editing the module
	@scripts/rust-analyzer

clean: ## Remove what was built here; the cached toolchain and kernels stay
	rm -rf build target
	rm -f rftrace.ko rftrace.mod rftrace.mod.c *.o .*.o .*.cmd Module.symvers modules.order
	find rust -type f \( -name '*.o' -o -name '*.rlib' -o -name '*.rmeta' -o -name '.*.cmd' -o -name '.*.d' \
		-o -name '*_generated.*' -o -name layout.s -o -name libmacros.so \) -delete

help: ## List these commands
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 17
