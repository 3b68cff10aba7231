# The objects are committed, so that plain `make` needs no clang.
BPF_CLANG ?= clang-14
# No -g, so no BTF; -mcpu=v1 is the instruction set of Linux 4.5.
BPF_FLAGS := -target bpf -mcpu=v1 -O2 -std=gnu11 -ffreestanding -fno-addrsig -fno-ident -I. \
	-Wall -Wextra -Werror
BPF_NAMES := $(patsubst bpfobj/%.bpf.c,%.o,$(wildcard bpfobj/*.bpf.c))
BPF_FRESH := $(BPF_NAMES:%=$(BUILD)/bpfobj/%)

$(BUILD)/bpfobj/%.o: bpfobj/%.bpf.c $(wildcard bpfobj/*.h) bpfobj/rules.mk
	@mkdir -p $(@D)
	$(BPF_CLANG) $(BPF_FLAGS) -c -o $@ $<

bpfobj: $(BPF_FRESH)
	cp $^ bpfobj/

check-bpfobj: $(BPF_FRESH)
	@for name in $(BPF_NAMES); do cmp -s $(BUILD)/bpfobj/$$name bpfobj/$$name || \
		{ echo "bpfobj/$$name is stale; run 'make bpfobj'" >&2; exit 1; }; done

.PHONY: bpfobj check-bpfobj

$(BUILD)/probes/bpf/prebuilt.o: $(BPF_NAMES:%=bpfobj/%)
