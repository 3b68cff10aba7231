# The linters. FILES='...' narrows each of them to those files.

FILES ?= $(shell find * .ci \( -path build -o -path dist -o -path tests/fuzz/seeds \
	-o -name __pycache__ \) -prune -o -type f -print)
with_ending = $(filter $(addprefix %,$1),$(FILES))
# Scripts without an ending are known by their first line.
run_by = $(shell awk 'FNR == 1 && /^.!.*($1)$$/ { print FILENAME } { nextfile }' /dev/null \
	$(filter-out oldtrace %.o,$(FILES)))
unless_empty = $(if $(strip $2),$1 $2)

C_FILES = $(call with_ending,.c .cc .h)
SHELL_FILES = $(sort $(call with_ending,.sh .bash) $(call run_by,[ \/](ba)?sh))
PYTHON_FILES = $(sort $(call with_ending,.py) $(call run_by,python3))
TYPED_FILES = $(filter-out tests/fixtures/% $(wildcard tests/live/*.py),$(PYTHON_FILES))
TIDY_STAMPS = $(patsubst %,$(BUILD)/tidy/%.ok,$(call with_ending,.c .cc))
HEADERS := $(shell find bpfobj compat core probes symbolize tests tools -name '*.h')
ESLINT := eslint-9.9.1
MAX_BYTES := 8000000

LINTERS := lint-layers lint-format lint-shell lint-python lint-go lint-javascript lint-binary \
	check-bpfobj lint-tidy

lint:
	@tools/dev/setup build test lint
	@$(MAKE) $(PARALLEL) --keep-going --output-sync=target $(LINTERS)

lint-layers:
	@tools/dev/check-layers

lint-format:
	@$(call unless_empty,clang-format-14 --dry-run --Werror,$(C_FILES))

lint-tidy:
	+@$(call unless_empty,$(MAKE) --silent,$(TIDY_STAMPS))

TIDY_FLAGS = $(PROJECT_FLAGS)
$(BUILD)/tidy/%.cc.ok: TIDY_FLAGS = -std=gnu++17 -I.
$(BUILD)/tidy/%.bpf.c.ok: TIDY_FLAGS = $(BPF_FLAGS)
$(BUILD)/tidy/tests/fixtures/usdt/%: TIDY_FLAGS += -DV8_MAJOR=10
$(BUILD)/tidy/%.ok: % .clang-tidy $(HEADERS)
	@mkdir -p $(@D)
	@clang-tidy-14 --quiet $< -- $(TIDY_FLAGS) >$@ 2>&1 || { cat $@; false; }

lint-shell:
	@$(call unless_empty,shellcheck,$(SHELL_FILES))

lint-python:
	@$(call unless_empty,$(PYTHON) -m black --quiet --check --diff,$(PYTHON_FILES))
	@$(call unless_empty,$(PYTHON) -m flake8,$(PYTHON_FILES))
	@$(call unless_empty,$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy,$(TYPED_FILES))

lint-go:
	@! { $(or $(call unless_empty,gofmt -d,$(call with_ending,.go)),true); } 2>&1 | grep ''

lint-javascript:
	@tools/dev/download $(ESLINT)
	@$(call unless_empty,NODE_PATH=$(CACHE)/$(ESLINT)/node_modules \
		$(CACHE)/$(ESLINT)/node_modules/.bin/eslint --max-warnings 0 \
		--config tools/dev/eslint.config.js,$(call with_ending,.js))

$(BUILD)/stripped/oldtrace: oldtrace
	@mkdir -p $(@D)
	strip -o $@ $<

lint-binary: $(BUILD)/stripped/oldtrace
	@! readelf -lW $< | grep -Ew 'INTERP|DYNAMIC' || { echo 'oldtrace is not static'; false; }
	@size=$$(stat -c %s $<); echo "oldtrace is static, and $$size bytes when stripped"; \
		[ $$size -le $(MAX_BYTES) ] || { echo 'that is more than $(MAX_BYTES)'; false; }

format:
	@$(call unless_empty,clang-format-14 -i,$(C_FILES))
	@$(call unless_empty,$(PYTHON) -m black --quiet,$(PYTHON_FILES))
	@$(call unless_empty,gofmt -w,$(call with_ending,.go))

.PHONY: lint format $(LINTERS)
