# The benchmark. docs/performance.md describes it.

BENCH := build/bench
BENCH_SOURCES := tests/bench/workloads
BENCH_PROGRAMS := $(addprefix $(BENCH)/,floor unwind_samples native churn stacks loop service client \
	Service.class php python3)

bench:
	@tools/dev/setup build bench >&2
	@$(MAKE) $(PARALLEL) oldtrace bench-programs >&2
	@$(SUDO) env PYTHONPATH=tests:tests/live $(PYTHON) -B -m bench $(BENCH_FLAGS) $(ROWS)

# BCC compiles against kernel headers. Debian's do, where the running kernel has none.
bench-programs: $(BENCH_PROGRAMS) $(addprefix $(CACHE)/,py-spy-0.4 rbspy-0.45 ruby-3.3) \
	$(FIX)/profile/threads-O2 \
	$(if $(wildcard /lib/modules/$(shell uname -r)/build),,$(BENCH)/headers)

$(BENCH_PROGRAMS) $(BENCH)/headers: | $(BENCH)
$(BENCH):
	@mkdir -p $@

$(BENCH)/%: tests/bench/%.c $(ARCHIVE)
	$(CC) $(FIXTURE_FLAGS) -o $@ $^ $(LIBS)

$(BENCH)/native: $(BENCH_SOURCES)/native.c
	$(CC) $(FIXTURE_FLAGS) -fcf-protection -fno-omit-frame-pointer -fno-shrink-wrap -mno-red-zone \
		-fno-ipa-cp -o $@ $<

$(BENCH)/stacks: $(BENCH_SOURCES)/stacks.c
	$(CC) $(FIXTURE_FLAGS) -fno-optimize-sibling-calls -fno-ipa-cp -o $@ $<

$(BENCH)/churn: $(BENCH_SOURCES)/churn.c
	$(CC) $(FIXTURE_FLAGS) -fno-builtin -o $@ $<

$(BENCH)/%: $(BENCH_SOURCES)/%.go
	env -u GOROOT GOCACHE=$(CACHE)/go-build CGO_ENABLED=0 /usr/bin/go build -o $@ $<

$(BENCH)/Service.class: $(BENCH_SOURCES)/Service.java
	/usr/lib/jvm/java-17-openjdk-amd64/bin/javac -Xlint:all -Werror -d $(@D) $<

# A uprobe belongs to a file. With copies, no tool can reach another process that runs these.
$(BENCH)/php $(BENCH)/python3: $(BENCH)/%: /usr/bin/%
	cp $< $@

$(BENCH)/headers:
	headers=$$(ls -dv /usr/src/linux-headers-*-common | tail -n 1) && $(RM) -r $@.part && \
		cp -as $$headers $@.part && \
		cp -asn $${headers%common}amd64/include $${headers%common}amd64/arch $@.part && mv $@.part $@

.PHONY: bench bench-programs
