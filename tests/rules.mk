# Builds and runs the tests. docs/testing.md describes the targets.

PYTHON := /usr/bin/python3
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/oldtrace
HAS_CONDA := $(shell command -v micromamba)

# Each tests/fixtures/AREA/fixtures.mk adds what it builds, $(FIX)/AREA/NAME, to FIXTURES.
FIX := build/fixtures
FIXTURE_FLAGS := -O2 -g -D_GNU_SOURCE -I. -Wall -Wextra -Werror -pthread
FIXTURES :=
LONG_FIXTURES :=
FIXTURE_AREAS := $(patsubst tests/fixtures/%/,%,$(wildcard tests/fixtures/*/))
include $(wildcard tests/fixtures/*/fixtures.mk)

$(FIX)/%: tests/fixtures/%.c
	$(CC) $(FIXTURE_FLAGS) -o $@ $< $(FIXTURE_LIBS)

$(FIX)/%: tests/fixtures/%.cc
	$(CXX) $(FIXTURE_FLAGS) -o $@ $< $(FIXTURE_LIBS)

$(FIXTURES) $(LONG_FIXTURES): | fixture-folders
fixture-folders:
	@mkdir -p $(FIX) $(sort $(dir $(FIXTURES) $(LONG_FIXTURES)))

fixtures: $(FIXTURES)
$(foreach area,$(FIXTURE_AREAS),$(eval fixtures-$(area): $(filter $(FIX)/$(area)/%,$(FIXTURES))))

test-live: oldtrace fixtures
	$(PYTHON) -m pytest $(TESTS)

KERNELS ?= $(CACHE)/kernels
test-vm: oldtrace fixtures
	scripts/vm $(KERNELS) $(VM_FLAGS) -- $(TESTS)

.PHONY: test-vm fixtures fixture-folders $(FIXTURE_AREAS:%=fixtures-%) test-live
