# Builds and runs the tests. docs/testing.md describes the targets.

PYTHON := /usr/bin/python3
CACHE_HOME := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)
CACHE := $(CACHE_HOME)/oldtrace
HAS_CONDA := $(shell command -v micromamba)

# ---- Fixtures and downloads

# Each tests/fixtures/AREA/fixtures.mk adds what it builds, $(FIX)/AREA/NAME, to FIXTURES, and
# what its tests take from tools/dev/download to DOWNLOADS.
FIX := build/fixtures
FIXTURE_FLAGS := -O2 -g -D_GNU_SOURCE -I. -Wall -Wextra -Werror -pthread
FIXTURES :=
LONG_FIXTURES :=
DOWNLOADS := python-3.9
LONG_DOWNLOADS :=
FIXTURE_AREAS := $(patsubst tests/fixtures/%/,%,$(wildcard tests/fixtures/*/))
include $(wildcard tests/fixtures/*/fixtures.mk)

$(FIX)/%: tests/fixtures/%.c
	$(CC) $(FIXTURE_FLAGS) -o $@ $< $(FIXTURE_LIBS)

$(FIX)/%: tests/fixtures/%.cc
	$(CXX) $(FIXTURE_FLAGS) -o $@ $< $(FIXTURE_LIBS)

$(CACHE)/kernels/vmlinuz-%:
	@tools/dev/download linux-$*

$(CACHE)/%:
	@tools/dev/download $*

$(FIXTURES) $(LONG_FIXTURES): | fixture-folders
fixture-folders:
	@mkdir -p $(FIX) $(sort $(dir $(FIXTURES) $(LONG_FIXTURES)))

fixtures: $(FIXTURES) $(DOWNLOADS:%=$(CACHE)/%)
fixtures-long: fixtures $(LONG_FIXTURES) $(LONG_DOWNLOADS:%=$(CACHE)/%)
$(foreach area,$(FIXTURE_AREAS),$(eval fixtures-$(area): $(filter $(FIX)/$(area)/%,$(FIXTURES))))

.PRECIOUS: $(CACHE)/% $(CACHE)/kernels/vmlinuz-%
.PHONY: fixtures fixtures-long fixture-folders $(FIXTURE_AREAS:%=fixtures-%)

# ---- A second build, with ASan, UBSan and the coverage that libFuzzer steers by

SANITIZED := $(BUILD)/sanitized
SANITIZED_ARCHIVE := $(SANITIZED)/liboldtrace.a
SANITIZED_CC := clang-14 $(PROJECT_FLAGS) $(WARNINGS) -O1 -gline-tables-only \
	-fno-omit-frame-pointer -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all

# The plain object stands for the headers and embedded files that both depend on.
$(SANITIZED)/%.o: %.c $(BUILD)/%.o
	@mkdir -p $(@D)
	@echo "  CC $< (sanitized)"
	@$(SANITIZED_CC) -c -o $@ $<

$(SANITIZED_ARCHIVE): $(filter-out %/tools/main.o,$(SOURCES:%.c=$(SANITIZED)/%.o))
	@$(RM) $@
	@$(AR) qcsD $@ $^

$(SANITIZED)/oldtrace: $(SANITIZED)/tools/main.o $(SANITIZED_ARCHIVE)
	@$(SANITIZED_CC) -o $@ $^ $(LIBS)

# ---- Check suites: each tests/unit/test_NAME.c is one program

UNIT ?= $(patsubst tests/unit/test_%.c,%,$(wildcard tests/unit/test_*.c))
TEST_HEADERS := $(wildcard tests/unit/*.h tests/fuzz/*.h)
CHECK_LIBS = $(shell pkg-config --libs check)
# One suite, run by name, does not wait for every area's fixtures.
ALL_FIXTURES = $(if $(filter command line,$(origin UNIT) $(origin FUZZ)),,fixtures)

$(BUILD)/tests/unit/%: tests/unit/%.c $(TEST_HEADERS) $(ARCHIVE)
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(COMPILE) $(LDFLAGS) -o $@ $< $(ARCHIVE) $(LIBS) $(CHECK_LIBS)

$(SANITIZED)/tests/unit/%: tests/unit/%.c $(TEST_HEADERS) $(SANITIZED_ARCHIVE)
	@mkdir -p $(@D)
	@echo "  CC $< (sanitized)"
	@$(SANITIZED_CC) -o $@ $< $(SANITIZED_ARCHIVE) $(LIBS) $(CHECK_LIBS)

test-unit: $(UNIT:%=unit-%)
$(UNIT:%=unit-%): unit-%: $(BUILD)/tests/unit/test_% $(ALL_FIXTURES)
	@$<

test-sanitized: $(UNIT:%=sanitized-%)
$(UNIT:%=sanitized-%): sanitized-%: $(SANITIZED)/tests/unit/test_% $(ALL_FIXTURES)
	@$<

.PHONY: test-unit test-sanitized $(UNIT:%=unit-%) $(UNIT:%=sanitized-%)

# ---- Fuzzing: each tests/fuzz/fuzz_NAME.c is one libFuzzer program

FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 600
fuzz_seeds = $(wildcard tests/fuzz/seeds/$1/*) $(FUZZ_SEEDS_$1)

$(SANITIZED)/tests/fuzz/%: tests/fuzz/%.c $(TEST_HEADERS) $(SANITIZED_ARCHIVE)
	@mkdir -p $(@D)
	@echo "  CC $< (sanitized)"
	@$(SANITIZED_CC) -fsanitize=fuzzer -o $@ $< $(SANITIZED_ARCHIVE) $(LIBS) $(WRAPPED:%=-Wl,--wrap=%)

$(SANITIZED)/tests/fuzz/fuzz_runtime_memory: WRAPPED := process_read script_memory_read
fuzz-short-runtime_memory fuzz-long-runtime_memory: $(FIX)/go/workload-debian-profiling \
	$(FIX)/java/fixture/Workload.class

$(foreach name,$(FUZZ),$(eval fuzz-short-$(name) fuzz-long-$(name): $(call fuzz_seeds,$(name))))

test-fuzz: $(FUZZ:%=fuzz-short-%)
$(FUZZ:%=fuzz-short-%): fuzz-short-%: $(SANITIZED)/tests/fuzz/fuzz_%
	@$(RM) -r $(BUILD)/fuzz/short/$*
	@tools/dev/fuzz $< $(BUILD)/fuzz/short/$* '-seed=1 -runs=20000 -max_total_time=3' \
		$(call fuzz_seeds,$*)

fuzz: setup
	+@$(TALLY) $(FUZZ:%=fuzz-long-%)
$(FUZZ:%=fuzz-long-%): fuzz-long-%: $(SANITIZED)/tests/fuzz/fuzz_%
	@tools/dev/fuzz $< $(BUILD)/fuzz/long/$* -max_total_time=$(FUZZ_SECONDS) $(call fuzz_seeds,$*)

.PHONY: test-fuzz fuzz $(FUZZ:%=fuzz-short-%) $(FUZZ:%=fuzz-long-%)

# ---- Live tests, on this kernel and in QEMU

SUITE ?= short
LIVE_NEEDS := oldtrace $(if $(filter short,$(SUITE)),fixtures,fixtures-long)
# sudo would drop what says where the downloads are.
AS_ROOT := $(if $(SUDO),sudo env PYTHONDONTWRITEBYTECODE=1 XDG_CACHE_HOME=$(CACHE_HOME) \
	OLDTRACE_HAS_CONDA=$(HAS_CONDA))

test-live: $(LIVE_NEEDS)
	$(AS_ROOT) $(PYTHON) -m pytest -q --suite=$(SUITE) $(TESTS)

KERNELS ?= $(CACHE)/kernels
test-vm: $(LIVE_NEEDS)
	tools/dev/vm $(KERNELS) $(VM_FLAGS) -- --suite=$(SUITE) $(TESTS)

GUESTS ?= 6.1
$(GUESTS:%=test-linux-%): test-linux-%: $(LIVE_NEEDS) $(CACHE)/kernels/vmlinuz-%
	tools/dev/vm $* $(VM_FLAGS) -- --suite=$(SUITE) $(TESTS)

.PHONY: test-live test-vm $(GUESTS:%=test-linux-%)

# ---- Everything

# Goes on after a failure, keeps each target's output together, and ends with the totals.
TALLY = tools/dev/tally $(MAKE) $(PARALLEL) --keep-going --output-sync=target

setup:
	@tools/dev/setup build test

# The live tests on this kernel mostly wait, so they get a job slot but no core.
test test-long: JOBS = $(shell expr $$(nproc) + 1)

# What takes longest starts first, with nothing left to wait for. ALSO names more targets to run
# beside the tests.
test: setup
	+@$(TALLY) test-all
test-all: $(LIVE_NEEDS) $(GUESTS:%=$(CACHE)/kernels/vmlinuz-%)
	@$(MAKE) --no-print-directory LIVE_NEEDS= $(GUESTS:%=test-linux-%) test-live \
		test-unit test-sanitized test-fuzz $(ALSO)

test-long: setup
	@tools/dev/setup long
	+@$(TALLY) test-all SUITE=all GUESTS='5.10 6.1 6.12'

.PHONY: setup test test-all test-long

include $(wildcard tests/bench/rules.mk)
