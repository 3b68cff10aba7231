VERSION := 0.1.0
BUILD ?= build

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wno-format-nonliteral
PROJECT_FLAGS := -std=gnu11 -I. -D_GNU_SOURCE -DOLDTRACE_VERSION='"$(VERSION)"'
COMPILE = $(CC) $(PROJECT_FLAGS) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -ffunction-sections \
	-fdata-sections -MMD -MP
LIBS := -lbpf -lelf -lunwind-x86_64 -lunwind -lcapstone -lpcre2-8 -liberty -llzma -lz -lm

SOURCES := $(wildcard compat/*.c symbolize/*.c probes/*.c probes/runtime/*.c core/*.c tools/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
ARCHIVE := $(BUILD)/liboldtrace.a

oldtrace: $(BUILD)/tools/main.o $(ARCHIVE)
	$(CC) -static -Wl,--gc-sections $(LDFLAGS) -o $@ $^ $(LIBS)

$(ARCHIVE): $(filter-out $(BUILD)/tools/main.o,$(OBJECTS))
	$(RM) $@
	$(AR) rcsD $@ $^

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

# Each tests/unit/test_NAME.c is one Check program.
$(BUILD)/tests/unit/%: tests/unit/%.c $(ARCHIVE)
	@mkdir -p $(@D)
	$(COMPILE) $(LDFLAGS) -o $@ $< $(ARCHIVE) $(LIBS) $$(pkg-config --libs check)

clean:
	$(RM) -r $(BUILD) oldtrace

.PHONY: clean
-include $(OBJECTS:.o=.d) $(wildcard */rules.mk)
