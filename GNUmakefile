# Builds ./oldtrace. The included rules.mk files add targets; `make help` lists them.
VERSION := 0.2.0
BUILD ?= build

CFLAGS ?= -O2 -g
# WERROR= lets a compiler with newer warnings finish.
WERROR ?= -Werror
WARNINGS := -Wall -Wextra $(WERROR) -Wshadow -Wformat=2 -Wno-format-nonliteral
PROJECT_FLAGS := -std=gnu11 -I. -D_GNU_SOURCE -DOLDTRACE_VERSION='"$(VERSION)"'
# The checkout's path stays out of the binary, so that any two builds are the same.
COMPILE = $(CC) $(PROJECT_FLAGS) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -ffunction-sections \
	-fdata-sections '-ffile-prefix-map=$(CURDIR)=.' -MMD -MP
# The tests link dynamically, but the shared libbpf does not export all that oldtrace calls.
LIBS := -l:libbpf.a -lelf -lunwind-x86_64 -lunwind -lcapstone -lpcre2-8 -liberty -llzma -lz -lm

SOURCES := $(sort $(shell find compat symbolize probes core tools -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
ARCHIVE := $(BUILD)/liboldtrace.a

JOBS ?= $(shell nproc)
# Builds in parallel, unless the caller has chosen how.
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

oldtrace: $(BUILD)/tools/main.o $(ARCHIVE)
	$(CC) -static -Wl,--gc-sections $(LDFLAGS) -o $@ $^ $(LIBS)

$(ARCHIVE): $(filter-out $(BUILD)/tools/main.o,$(OBJECTS))
	@$(RM) $@
	@$(AR) qcsD $@ $^

$(BUILD)/%.o: %.c | $(BUILD)/requirements-met
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(COMPILE) -c -o $@ $<

$(BUILD)/requirements-met: tools/dev/check-requirements
	@tools/dev/check-requirements $(CC) $(CPPFLAGS) $(LDFLAGS)
	@mkdir -p $(@D)
	@touch $@

demo:
	@tools/dev/setup build
	@$(MAKE) $(PARALLEL) oldtrace $(BUILD)/demo/shop
	$(SUDO) docs/demo/run ./oldtrace $(BUILD)/demo/shop

$(BUILD)/demo/shop: docs/demo/shop.c
	@mkdir -p $(@D)
	$(CC) -O2 $(WARNINGS) -o $@ $<

clean:
	$(RM) -r $(BUILD) dist oldtrace

help:
	@echo 'make            build ./oldtrace; installs nothing, and names what is missing'
	@echo 'make demo       install what the build needs, build, and trace a small program'
	@echo 'make install    install under $$(DESTDIR)$$(PREFIX); make uninstall removes it'
	@echo 'make dist       write the release tarballs, the .deb and their checksums to dist/'
	@echo 'make test       install what the tests need, and run them (docs/testing.md has more)'
	@echo 'make lint       run the formatters in check mode, and the linters'
	@echo 'make bench      compare the cost with BCC, bpftrace and an empty probe'
	@echo 'make bpfobj     rebuild the committed BPF objects with clang'

.PHONY: demo clean help
.DELETE_ON_ERROR:
.SUFFIXES:
-include $(OBJECTS:.o=.d)
include bpfobj/rules.mk core/report/rules.mk tests/rules.mk tools/dev/rules.mk tools/release/rules.mk
