# The assembler embeds these, so the compiler's dependency list leaves them out.
$(BUILD)/core/html.o: $(wildcard core/html/*)
