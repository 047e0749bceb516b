# SPDX-License-Identifier: GPL-2.0-only
#
# One module from four crates and a C shim.

obj-m := rftrace.o

clean-files := rust/*/*.rlib rust/*/*.rmeta rust/*/*_generated.* rust/ffi/shim/*_generated.* rust/compat/libmacros.so

# Kbuild also reads this file to clean and for modpost, which need no tools.
ifneq ($(filter %/Makefile.build,$(MAKEFILE_LIST)),)
rftrace_method := $(patsubst RFTRACE_BUILD=%,%,$(filter RFTRACE_BUILD=%,$(shell \
	$(foreach name,BINDGEN CC RFTRACE_BUILD RUSTC RUST_LIB_SRC,$(name)='$(strip $($(name)))') \
	$(BASH) $(src)/scripts/build-method $(objtree))))
ifeq ($(rftrace_method),)
$(error rftrace cannot be built for this kernel, as said above)
endif
endif

rftrace-y += $(addprefix rust/ffi/shim/,build_id.o crash.o errors.o fetch.o fgraph.o helpers.o locks.o parameters.o recursion.o \
	suspend.o tasks.o tracefs.o trampoline.o unexported.o worker.o $(if $(CONFIG_ARM64),arm64.o,x86_64.o))

# These two read other functions' stack frames.
rftrace-y += $(addprefix rust/ffi/shim/,graph_registers.o test_calls.o)
KASAN_SANITIZE_rust/ffi/shim/graph_registers.o := n
KASAN_SANITIZE_rust/ffi/shim/test_calls.o := n

# Their indexes are checked, and a callback cannot afford the report that the compiler would still add.
UBSAN_SANITIZE_rust/ffi/arch/x86_64/syscalls.o := n
UBSAN_SANITIZE_rust/ffi/shim/fetch.o := n

# Later kernels register system core operations through another type, which no macro announces.
CFLAGS_rust/ffi/shim/suspend.o += $(shell grep -qsw register_syscore $(objtree)/Module.symvers && \
	echo -DRFTRACE_HAS_STRUCT_SYSCORE)

# Callbacks call the shim, so it must not be traceable. Rust never is.
ccflags-remove-y += $(CC_FLAGS_FTRACE)

ifdef CONFIG_X86_64
# As the kernel's C is built. Otherwise each callback pads its frame for an alignment that it never gets.
rustflags-y += -Zllvm-module-flag=override-stack-alignment:u32:8:error
# The generic tuning splits each three-operand `lea` in two. Tuning leaves the instruction set alone.
rustflags-y += -Ztune-cpu=nehalem

rftrace_arch := rust/ffi/arch/x86_64
rftrace-y += $(addprefix $(rftrace_arch)/,syscalls.o trampoline.o)
AFLAGS_$(rftrace_arch)/trampoline.o += -I$(obj)/$(rftrace_arch)
$(obj)/$(rftrace_arch)/trampoline.o: $(obj)/$(rftrace_arch)/offsets_generated.h
$(obj)/$(rftrace_arch)/offsets_generated.h: $(obj)/$(rftrace_arch)/layout.s FORCE
	$(call filechk,offsets,RFTRACE_OFFSETS_H)
targets += $(rftrace_arch)/layout.s
clean-files += $(rftrace_arch)/offsets_generated.h
endif

rftrace_bindgen_lists := $(src)/rust/ffi/bindgen_allowlist

ifeq ($(rftrace_method),kernel-crate)
rftrace_object = rust/$(1)/rftrace_$(1).o
rftrace_metadata = rust/$(1)/librftrace_$(1).rmeta

# rftrace_crate NAME, DEPENDENCIES
define rftrace_crate
RUSTFLAGS_$(call rftrace_object,$(1)) += --emit=metadata=$(abspath $(obj))/$(call rftrace_metadata,$(1)) \
	$(foreach crate,$(2),--extern rftrace_$(crate) -L $(abspath $(obj))/rust/$(crate))
$(obj)/$(call rftrace_object,$(1)): $(foreach crate,$(2),$(obj)/$(call rftrace_object,$(crate)))
endef
$(eval $(call rftrace_crate,format,))
$(eval $(call rftrace_crate,core,format))
$(eval $(call rftrace_crate,ffi,format core))
$(eval $(call rftrace_crate,module,format core ffi))

rftrace-y := $(foreach crate,module ffi core format,$(call rftrace_object,$(crate))) $(rftrace-y)
rftrace_ffi_crate := $(obj)/$(call rftrace_object,ffi)
# The types that the listed items refer to are the kernel crate's.
rftrace_bindgen_flags := --no-recursive-allowlist
else ifeq ($(rftrace_method),headers)
include $(src)/rust/compat/Kbuild.include
endif

# bindgen parses with libclang whatever built the kernel, so it gets only the flags that decide what
# the headers say and how their types are laid out.
rftrace_bindgen_cflags = --target=$(if $(CONFIG_ARM64),aarch64,x86_64)-linux-gnu -w -fno-builtin -D__BINDGEN__ \
	-Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -funsigned-char -fshort-wchar -fms-% -mcmodel=% -fno-PIE, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS)) \
	-DMODULE -DKBUILD_MODNAME='"rftrace"' -DKBUILD_BASENAME='"rftrace"'

quiet_cmd_rftrace_bindgen = BINDGEN $@
      cmd_rftrace_bindgen = mkdir -p $(@D); $(BINDGEN) $< -o $@ \
	$(shell grep -hv '^$(pound)' $(rftrace_bindgen_lists) | sed "s/ \(.*\)/ '\1'/") \
	$(rftrace_bindgen_flags) --use-core --ctypes-prefix kernel::ffi --with-derive-default \
	--no-derive-debug --no-layout-tests --no-doc-comments -- $(rftrace_bindgen_cflags)

$(obj)/rust/ffi/bindings_generated.rs: $(src)/rust/ffi/shim/shim.h FORCE
	$(call if_changed_dep,rftrace_bindgen)

quiet_cmd_rftrace_constants = GEN     $@
      cmd_rftrace_constants = grep -o 'const RFTRACE_[A-Z0-9_]*' $< | sed 's/const \(.*\)/CONSTANT(\1);/' >$@

$(obj)/rust/ffi/shim/constants_generated.h: $(obj)/rust/ffi/bindings_generated.rs FORCE
	$(call if_changed,rftrace_constants)
$(obj)/rust/ffi/shim/layout.s: $(obj)/rust/ffi/shim/constants_generated.h
CFLAGS_rust/ffi/shim/layout.o += -I$(obj)/rust/ffi/shim

# It is linked into nothing, but has to get the flags of the module's C.
$(obj)/%/layout.s: private part-of-module := y

# See shim/layout.h. A compiler puts a sign of its own before a number. Finding no line is a failure.
quiet_cmd_rftrace_layout = LAYOUT  $@
      cmd_rftrace_layout = sed -n 's/^\s*\.ascii\s*"->\(.*\) == [^-0-9]\?\(.*\)".*/\
	const _: () = assert!(\1 as i64 == \2, "bindgen differs from the C compiler, for which \1 is \2");/p' $< | grep . >$@

$(obj)/rust/ffi/layout_generated.rs: $(obj)/rust/ffi/shim/layout.s FORCE
	$(call if_changed,rftrace_layout)

# It is made again, and so shown, whenever the method changes.
quiet_cmd_rftrace_method = METHOD  $(rftrace_method)
      cmd_rftrace_method = echo $(rftrace_method) >$@

$(obj)/rust/ffi/method_generated.txt: FORCE
	$(call if_changed,rftrace_method)

rftrace_generated := $(addprefix rust/ffi/,method_generated.txt bindings_generated.rs layout_generated.rs)
$(rftrace_ffi_crate): $(addprefix $(obj)/,$(rftrace_generated))
targets += $(rftrace_generated) $(addprefix rust/ffi/shim/,constants_generated.h layout.s)
export RFTRACE_GENERATED := $(abspath $(obj))/rust
