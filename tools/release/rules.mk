# Installing, and the files of a release.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
DATADIR ?= $(PREFIX)/share
# Links under BCC's names. ALIASES= leaves them out.
ALIASES ?= ugc ucalls funcslower

bin = $(DESTDIR)$(BINDIR)
data = $(DESTDIR)$(DATADIR)

# The binary writes its own man page and completions, from its tables of options.
$(BUILD)/generated/%: oldtrace
	@mkdir -p $(@D)
	./oldtrace --generate $* >$@

install: $(BUILD)/stripped/oldtrace $(addprefix $(BUILD)/generated/,man bash zsh)
	install -D -m 755 $< '$(bin)/oldtrace'
	install -D -m 644 $(BUILD)/generated/man '$(data)/man/man1/oldtrace.1'
	install -D -m 644 $(BUILD)/generated/bash '$(data)/bash-completion/completions/oldtrace'
	install -D -m 644 $(BUILD)/generated/zsh '$(data)/zsh/$(ZSH_FOLDER)/_oldtrace'
	install -D -m 644 -t '$(data)/doc/oldtrace' LICENSE README.md CHANGELOG.md
	install -D -m 644 -t '$(data)/doc/oldtrace/docs' $(wildcard docs/*.*)
	@for name in $(ALIASES); do \
		if [ -e '$(bin)'/$$name ] && [ "$$(readlink '$(bin)'/$$name)" != oldtrace ]; then \
			echo "$(bin)/$$name is another program, and stays as it is" >&2; \
		else ln -sf oldtrace '$(bin)'/$$name; fi; done

# Debian's zsh looks in one folder under /usr, and in another under /usr/local.
ZSH_FOLDER = $(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)

uninstall:
	@for name in $(ALIASES); do \
		[ "$$(readlink '$(bin)'/$$name)" != oldtrace ] || $(RM) '$(bin)'/$$name; done
	$(RM) '$(bin)/oldtrace' '$(data)/man/man1/oldtrace.1' \
		'$(data)/bash-completion/completions/oldtrace' '$(data)/zsh/$(ZSH_FOLDER)/_oldtrace'
	$(RM) -r '$(data)/doc/oldtrace'

dist: $(BUILD)/stripped/oldtrace
	+@MAKE='$(MAKE)' tools/release/dist $(VERSION) dist

.PHONY: install uninstall dist
